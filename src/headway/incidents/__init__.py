"""Group the runs that need attention by root cause."""
