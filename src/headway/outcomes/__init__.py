"""Apply a task to a run: its limits, the checks of its outcome, the probes of its progress, and its schedule."""
