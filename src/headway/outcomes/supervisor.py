"""A script that runs a program, and kills all its descendants when it exits or standard input is closed.

Headway holds the other end of standard input, so its own death closes it too. The exit code is a shell's.
"""

import _thread
import os
import signal
import sys

_PR_SET_CHILD_SUBREAPER = 36


def main(argv: list[str]) -> int:
    if sys.platform == "linux":
        import ctypes

        # A process that detaches then becomes this one's child, not init's.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    no_input = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)]
    try:
        program = os.posix_spawnp(
            argv[0], argv, os.environ, file_actions=no_input, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        return 127 if isinstance(error, FileNotFoundError) else 126
    _thread.start_new_thread(_kill_at_end_of_input, (program,))
    while (ended := os.wait())[0] != program:
        pass
    _kill(-program)
    _kill_orphans()
    code = os.waitstatus_to_exitcode(ended[1])
    return code if code >= 0 else 128 - code


def _kill_at_end_of_input(program: int) -> None:
    os.read(0, 1)
    _kill(-program)
    _kill(program)


def _kill(pid: int) -> bool:
    try:
        os.kill(pid, signal.SIGKILL)
    except OSError:
        return False
    return True


def _kill_orphans() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0] or (sum(map(_kill, _children())) and os.wait()):
            pass
    except ChildProcessError:
        pass


def _children() -> list[int]:
    found = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                parent = int(file.read().rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        found += [int(name)] if parent == os.getpid() else []
    return found


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
