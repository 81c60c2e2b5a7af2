"""Turn OpenTelemetry exports into events."""
