"""Bind runs to tasks, and run their checks, progress probes and schedules."""
