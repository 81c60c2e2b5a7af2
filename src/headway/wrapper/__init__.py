"""`headway run`: watch any command as a run."""

RUN_VARIABLE = "HEADWAY_RUN"
"""Holds the run's id, which is also its operation's."""
INBOX_VARIABLE = "HEADWAY_INBOX"
"""Names the file to which `headway emit` copies each event for the wrapper."""
