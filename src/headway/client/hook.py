"""Claude Code's hook: `python -I -S hook.py LIBRARIES [DATA]`, with the payload on standard input.

Skipping `site` cuts start-up by a quarter, so LIBRARIES names the folder that holds xxhash. Keep this file at its
path, which users' settings name, and keep it short, because a script is compiled on every run.
"""

import os
import sys

if __name__ == "__main__":
    try:
        sys.path += [os.path.dirname(os.path.dirname(os.path.dirname(__file__))), sys.argv[1]]
        from headway.runtimes.claude_code.hook.handler import handle

        handle(sys.stdin.buffer.read(), *sys.argv[2:3])
    finally:
        # Always succeed silently: Claude Code would show any error to the user or the model.
        os._exit(0)
