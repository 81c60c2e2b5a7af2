"""Turn events into verdicts. No I/O and no clock."""
