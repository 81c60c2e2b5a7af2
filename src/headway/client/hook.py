"""A runtime's hook: `python -I -S hook.py LIBRARIES [DATA] [--runtime=PACKAGE]`, with the payload on standard input.

Skipping `site` cuts start-up by a quarter, so LIBRARIES names the folder that holds xxhash. Keep this file at its
path, which users' settings name, and keep it short, because a script is compiled on every run.
"""

import os
import sys

RUNTIME_OPTION = "--runtime="
DEFAULT_RUNTIME = "claude_code"  # Its users' settings hold commands without the option.

if __name__ == "__main__":
    try:
        runtime = sys.argv.pop()[len(RUNTIME_OPTION) :] if sys.argv[-1].startswith(RUNTIME_OPTION) else DEFAULT_RUNTIME
        sys.path += [os.path.dirname(os.path.dirname(os.path.dirname(__file__))), sys.argv[1]]
        handler = __import__(f"headway.runtimes.{runtime}.hook.handler", fromlist=["handle"])
        handler.handle(sys.stdin.buffer.read(), *sys.argv[2:3])
    finally:
        # Always succeed silently: the runtime would show any error to the user or the model.
        os._exit(0)
