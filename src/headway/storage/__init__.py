"""The event log and the verdicts derived from it, on SQLite or PostgreSQL."""
