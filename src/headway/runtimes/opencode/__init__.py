"""OpenCode: its database, its exported sessions, and the JSON files that it kept before version 1.2."""

RUNTIME = "opencode"
RESUME = ("opencode", "--session")
PROCESS_LOG = "log/opencode.log"
