"""Find the command behind `env`, `timeout`, `uv run`, `docker exec` and their kind, and split its options."""

import re
from collections.abc import Collection

_CONTAINER = "-e --env --env-file -w --workdir -u --user -v --volume -p --name --network --platform --entrypoint -f"
_UV = "--with --python -p --extra --group --package --project --directory --env-file --from --with-requirements"
# The words that begin a wrapper, its options that take a value, and how many operands come before the command.
_WRAPPERS = {
    name: (options.split(), operands)
    for names, options, operands in (
        ("time,nohup,exec,builtin,command,caffeinate,stdbuf,unbuffer,chronic,setsid,cross-env,corepack", "", 0),
        ("rtk,rtk proxy,rtk err,rtk test,rtk summary,spring,op run,doppler run,infisical run,devbox run", "", 0),
        ("env,sudo,nice,xvfb-run,dotenv,c8,nyc,fvm", "-u -C -n -s -e --reporter", 0),
        ("xargs", "-I -n -P -L -d", 0),
        ("timeout,gtimeout,flock,direnv exec,taskset", "-s -k -w --signal --kill-after", 1),
        ("uv run,uvx,uv tool run", _UV, 0),
        ("poetry run,pipenv run,pdm run,rye run,pipx run,bundle exec,coverage run", "--source --rcfile --include", 0),
        ("conda run,mamba run,micromamba run", "-n -p --name --prefix", 0),
        ("npx,bunx,pnpx,bun x,npm exec,pnpm exec,pnpm dlx,yarn exec,yarn dlx", "-p --package --filter -w", 0),
        ("mise exec,mise x,go tool,asdf exec,rbenv exec,pyenv exec,nix develop,nix shell,xcrun", "", 0),
        ("docker exec,docker run,podman exec,podman run,docker-compose exec,docker-compose run", _CONTAINER, 1),
        ("docker compose exec,docker compose run", _CONTAINER, 1),
        ("kubectl exec,ssh", "-n -c -i -p -o -l", 1),
    )
    for name in names.split(",")
}
_FIRST_WORDS = frozenset(name.split()[0] for name in _WRAPPERS)
_GLOBAL_OPTIONS = ("-f", "--file", "-p", "--profile", "--env-file", "--filter", "-F", "-C", "--dir", "--directory")
_FOLDER_OPTIONS = ("-C", "--dir", "--directory")
_REMOTE = ("docker", "podman", "kubectl", "ssh")
ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


def program_name(word: str) -> str:
    """Return `python` for `/usr/bin/python3.12`, and `gradlew` for `./gradlew.bat`."""
    name = word.replace("\\", "/").rpartition("/")[2].removesuffix(".exe").removesuffix(".cmd").removesuffix(".bat")
    return "python" if name.startswith(("python", "pypy")) and name[-1].isdigit() else name.partition("@")[0]


def unwrap(words: list[str]) -> tuple[list[str], list[str], str]:
    """Return the inner command, the programs that wrap it, and the folder that they change to."""
    wrappers: list[str] = []
    folder = ""
    for _ in range(8):
        words = words[next((i for i, word in enumerate(words) if not ASSIGNMENT.match(word)), len(words)) :]
        if not words or (name := program_name(words[0])) not in _FIRST_WORDS:
            break
        key, at, found, folders = name, 1, (name, 1), [""]
        while at < min(len(words), 12):  # The longest name wins: `rtk proxy` over `rtk`.
            if words[at].startswith("-"):
                folders += words[at + 1 : at + 2] if words[at] in _FOLDER_OPTIONS else []
                at += 2 if words[at] in _GLOBAL_OPTIONS else 1
            elif (key := f"{key} {words[at]}") in _WRAPPERS or key in ("docker compose", "uv tool"):
                found = key, (at := at + 1)
            else:
                break
        key, at = found
        if key not in _WRAPPERS or (name == "command" and words[1:2] in (["-v"], ["-V"])):
            break
        options, operands = _WRAPPERS[key]
        if name in ("mise", "nix"):
            at = next((i + 1 for i, word in enumerate(words) if word in ("--", "-c", "--command")), at)
        while at < len(words) and (words[at].startswith("-") or (operands := operands - 1) >= 0):
            at += 2 if words[at] in options else 1
        folder = folders[-1] or folder
        wrappers.append("remote" if name.startswith(_REMOTE) else name)
        words = words[at:]
        if len(words) == 1 and " " in words[0]:
            words = ["sh", "-c", *words]
    return words, wrappers, folder


def split_options(words: list[str], valued: Collection[str] = ()) -> tuple[list[tuple[str, str]], list[str]]:
    """Split arguments into options, each with its value, and operands. `valued` options take the next word."""
    options: list[tuple[str, str]] = []
    operands: list[str] = []
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            operands.append(word)
        elif word in valued:
            options.append((word, next(rest, "")))
        else:
            name, _, value = word.partition("=")
            options.append((name, value))
    return options, operands
