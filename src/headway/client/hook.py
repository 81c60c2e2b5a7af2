"""Claude Code's hook: `python -I -S hook.py LIBRARIES [DATA]`, with the payload on standard input.

Skipping `site` saves a quarter of the start, so LIBRARIES names the folder that holds xxhash. Users' settings
name this file by its path, and a script is compiled on every run: it must stay where it is, and stay short.
"""

import os
import sys

if __name__ == "__main__":
    try:
        sys.path += [os.path.dirname(os.path.dirname(os.path.dirname(__file__))), sys.argv[1]]
        from headway.runtimes.claude_code.hook.handler import handle

        handle(sys.stdin.buffer.read(), *sys.argv[2:3])
    finally:
        # Whatever went wrong, Claude Code would show it to the person or the model.
        os._exit(0)
