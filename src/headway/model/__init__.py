"""The types that every part shares: events, records, verdicts, keys and time. No I/O."""
