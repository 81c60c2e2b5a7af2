"""Propose windows and spend limits from past runs. No I/O."""
