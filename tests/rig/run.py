"""Run the real Claude Code against a scripted model and a running Headway. `make test` does not.

    npm install --prefix /tmp/cli @anthropic-ai/claude-code@2.1.358
    python tests/rig/run.py /tmp/cli/node_modules/@anthropic-ai/claude-code-linux-x64/claude [SCENARIO...]

It needs Linux, root, unshare, ip and tmux. Each scenario gets an empty environment, a temporary home, a dummy key
and a network of loopback alone, and its process namespace ends whatever it started.
"""

import sys

import namespace
from rig import Rig
from scenarios import SCENARIOS

if __name__ == "__main__":
    sys.exit(namespace.main(SCENARIOS, Rig, __doc__))
