"""Principals: who is making a request, with which roles, and as which sources they may write."""

import re
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache

from msgspec import Struct

from headway.auth.tokens import LOCAL, Role, Token


class Principal(Struct, frozen=True):
    name: str
    roles: frozenset[Role]
    sources: tuple[str, ...] = ("*",)
    token_id: str | None = None

    def may_use(self, source: str) -> bool:
        return _pattern(self.sources).match(source) is not None


ON_LOOPBACK = Principal(LOCAL, frozenset({"writer", "viewer"}))
"""A client on the server's own host without a token, where that is allowed."""
LOCAL_WRITER = Principal(LOCAL, frozenset({"writer"}))
LOCAL_VERIFIER = Principal(LOCAL, frozenset({"verifier"}))
LOCAL_OPERATOR = Principal(f"{LOCAL} operator", frozenset({"operator"}))


class Principals:
    """A snapshot of the valid tokens' principals."""

    def __init__(self, tokens: Iterable[Token] = ()) -> None:
        self.by_digest: dict[str, Principal] = {}
        self.by_id: dict[str, Principal] = {}
        self.has_writer_tokens = False  # Until a writer's token is created, every run belongs to this host.
        self.verifier_sources: set[str] = set()
        for token in tokens:
            self.has_writer_tokens |= "writer" in token.roles
            if token.revoked_at is None:
                principal = Principal(token.name, frozenset(token.roles), tuple(token.sources), token.id)
                self.by_digest[token.digest] = self.by_id[token.id] = principal
                if "verifier" in token.roles and "writer" not in token.roles:
                    self.verifier_sources.update(token.sources)


@lru_cache(maxsize=1024)
def _pattern(sources: tuple[str, ...]) -> re.Pattern[str]:
    """Compile source patterns, in which only `*` is special, as in headway.toml."""
    return re.compile("|".join(translate(re.sub(r"[?\[]", r"[\g<0>]", source)) for source in sources))
