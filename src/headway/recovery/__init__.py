"""Propose, approve, deliver and follow up one bounded recovery for a run."""
