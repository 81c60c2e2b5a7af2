"""Turn OpenTelemetry exports into events.

A request (`receiver`) or a file (`file_reader`) is decoded into an `Export`. The `router` gives agent frameworks'
spans to the `mapper`, and a runtime's own telemetry to that runtime's mapper.
"""
