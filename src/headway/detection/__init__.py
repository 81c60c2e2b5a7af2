"""Fingerprint tool calls, and detect loops from the fingerprints. No I/O. The hook imports this package."""
