"""Claude Code's hook payloads, as evidence. One short process handles each, so every import here counts."""
