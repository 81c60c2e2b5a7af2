"""Gemini CLI: its session files and its processes."""

RUNTIME, AGENT = "gemini-cli", "gemini"
RESUME = ("gemini", "--resume")
