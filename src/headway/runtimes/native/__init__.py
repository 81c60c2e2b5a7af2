"""Headway's own event format, and wait snapshots."""
