"""The live monitor: ingest events, evaluate what is due, and tell subscribers."""
