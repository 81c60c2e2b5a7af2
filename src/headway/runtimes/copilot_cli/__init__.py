"""GitHub's Copilot CLI: the log that it keeps of each session."""

RUNTIME = "copilot-cli"
LEAD = "copilot"
RESUME = ("copilot", "--resume")
LOG_NAME = "events.jsonl"
