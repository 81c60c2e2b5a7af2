"""Tell a project's tests, dependencies and generated files by their paths."""

import re

from headway.detection.commands import path_kind

DEPENDENCY_FOLDERS = frozenset({"node_modules", ".venv", "venv", "vendor", ".bundle", ".yarn"})

_CACHE = re.compile(r"(?:^|/)(?:__pycache__|\.\w+_cache|\.hypothesis|[^/]+\.egg-info)/|\.pyc$|(?:^|/)\.coverage\b")
_REPORT = re.compile(
    r"(?:^|/)(?:(?:coverage|junit[^/]*|TEST-[^/]+)\.xml|lcov\.info|\.eslintcache|\.claude/settings\.local\.json)$"
    r"|(?:^|/)(?:\.nyc_output|test-results|playwright-report)/|\.tsbuildinfo$"
)
_LOCK = re.compile(r"(?:\.lock|-lock\.(?:json|yaml))$")
_TEST = re.compile(
    r"(?:^|/)(?:[Tt]ests?|specs?|e2e|testdata|__(?:tests|snapshots|mocks)__|[^/]+\.Tests?)/"
    r"|(?:^|/)(?:test_[^/]+|tests?\.\w+|conftest\.py|pytest\.ini|tox\.ini|(?:jest|vitest|playwright)\.config\.\w+)$"
    r"|(?:[._-](?:tests?|spec)|[a-z]Tests?)\.\w+$"
)
_MANIFEST = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.(?:py|cfg)|Pipfile|package\.json|go\.(?:mod|sum)|Cargo\.toml|Gemfile"
    r"|\.?mise\.toml|\.tool-versions|[^/]*(?:requirements|constraints)[^/]*\.(?:txt|in)|[^/]+[.-]lock(?:\.\w+)?)$"
)


def is_cache(path: str) -> bool:
    """Return whether running the code rewrites this file, so that it is no change even if it is tracked."""
    return _CACHE.search(path) is not None


def is_generated(path: str) -> bool:
    """Return whether a file that is not tracked is a by-product, such as a log or a build's output."""
    return is_cache(path) or _REPORT.search(path) is not None or path_kind(path, None) == "scratch"


def is_lock_file(path: str) -> bool:
    return _LOCK.search(path) is not None


def are_only_tests(paths: frozenset[str]) -> bool:
    """Return whether the paths include tests, and otherwise only documentation."""
    others = [path for path in paths if not _TEST.search(path)]
    return len(others) < len(paths) and all(path_kind(path, None) == "docs" for path in others)


def is_test(path: str) -> bool:
    return _TEST.search(path) is not None


def declares_dependencies(path: str) -> bool:
    return _MANIFEST.search(path) is not None
