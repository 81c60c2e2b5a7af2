"""Store API tokens and login sessions, and tell who holds them, with which roles and for which sources."""

import re
import secrets
from collections.abc import Iterable
from fnmatch import translate
from functools import lru_cache
from hashlib import sha256
from typing import Literal, get_args

import sqlalchemy as sa
from msgspec import Struct
from msgspec.structs import asdict

from headway.client import credentials
from headway.model.events import Instant
from headway.storage.schema import sessions, tokens

Role = Literal["writer", "verifier", "viewer", "operator"]
ROLES: tuple[Role, ...] = get_args(Role)

LOCAL = "local"
"""The writer that is the server's own account. No token's name may begin with this word."""

_NAME = re.compile(r"\w[\w.@ -]{0,63}")


class Token(Struct, frozen=True):
    id: str
    digest: str
    name: str
    """Tokens with the same name are one principal, so a replacement token keeps the old one's runs."""
    roles: list[Role]
    sources: list[str]
    created_at: Instant
    revoked_at: Instant | None = None


class LoginSession(Struct, frozen=True):
    token_id: str | None
    csrf_digest: str | None


def digest_of(secret: str) -> str:
    """Return what is stored in place of a secret. That is 256 random bits, so a fast hash is enough."""
    return sha256(secret.encode(errors="replace")).hexdigest()


def new_secret() -> str:
    return f"{credentials.PREFIX}{secrets.token_hex(4)}_{secrets.token_hex(32)}"


def create(
    connection: sa.Connection, name: str, roles: Iterable[Role], sources: Iterable[str], now: Instant
) -> tuple[Token, str]:
    """Store a new token, and return it with its secret, which is not kept. Raise ValueError for a bad name."""
    if not _NAME.fullmatch(name):
        raise ValueError(
            "a token's name has up to 64 letters, digits, spaces and . _ - @; start with a letter or digit"
        )
    if name.lower().split()[0] == LOCAL:
        raise ValueError(f"{LOCAL!r} is reserved for clients on the server's own host; choose another name")
    secret = new_secret()
    token = Token(credentials.id_of(secret), digest_of(secret), name, sorted(set(roles)), list(sources), now)
    connection.execute(tokens.insert().values(asdict(token)))
    return token, secret


def list_tokens(connection: sa.Connection) -> list[Token]:
    """Return all tokens, including revoked ones, the oldest first."""
    return [Token(**row) for row in connection.execute(tokens.select().order_by(tokens.c.created_at)).mappings()]


def revoke(connection: sa.Connection, ids: Iterable[str], now: Instant) -> None:
    connection.execute(
        tokens.update().where(tokens.c.id.in_(ids), tokens.c.revoked_at.is_(None)).values(revoked_at=now)
    )


def add_link(connection: sa.Connection, token_id: str | None, expires_at: Instant) -> str:
    """Store a one-time login code for `follow_link`, and return it."""
    code = secrets.token_urlsafe(32)
    connection.execute(sessions.insert().values(digest=digest_of(code), token_id=token_id, expires_at=expires_at))
    return code


def follow_link(connection: sa.Connection, code: str, now: Instant) -> LoginSession | None:
    """Use up a login code, and return whom it logs in, or None if it is unknown, used or expired."""
    is_unused = (sessions.c.digest == digest_of(code), sessions.c.csrf_digest.is_(None), sessions.c.expires_at > now)
    row = connection.execute(sessions.delete().where(*is_unused).returning(sessions.c.token_id)).first()
    return None if row is None else LoginSession(row.token_id, None)


def open_session(connection: sa.Connection, token_id: str | None, now: Instant, lasts_s: float) -> tuple[str, str]:
    """Store a new session, delete expired ones, and return the new one's cookie and CSRF token."""
    cookie, csrf = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    row = {"digest": digest_of(cookie), "csrf_digest": digest_of(csrf), "expires_at": now + lasts_s}
    connection.execute(sessions.delete().where(sessions.c.expires_at <= now))
    connection.execute(sessions.insert().values(token_id=token_id, **row))
    return cookie, csrf


def find_session(connection: sa.Connection, cookie: str, now: Instant) -> LoginSession | None:
    is_open = (sessions.c.digest == digest_of(cookie), sessions.c.csrf_digest.is_not(None), sessions.c.expires_at > now)
    row = connection.execute(sa.select(sessions.c.token_id, sessions.c.csrf_digest).where(*is_open)).first()
    return None if row is None else LoginSession(*row)


def close_session(connection: sa.Connection, cookie: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest == digest_of(cookie)))


def close_local_sessions(connection: sa.Connection) -> int:
    return connection.execute(sessions.delete().where(sessions.c.token_id.is_(None))).rowcount


class Principal(Struct, frozen=True):
    name: str
    roles: frozenset[Role]
    sources: tuple[str, ...] = ("*",)
    token_id: str | None = None

    def may_use(self, source: str) -> bool:
        return _pattern(self.sources).match(source) is not None


OWN_ACCOUNT = Principal(LOCAL, frozenset({"writer", "viewer"}))
"""A client of the server's own account without a token, where that is allowed."""
LOCAL_WRITER = Principal(LOCAL, frozenset({"writer"}))
LOCAL_VERIFIER = Principal(LOCAL, frozenset({"verifier"}))
LOCAL_OPERATOR = Principal(f"{LOCAL} operator", frozenset({"operator"}))


class Principals:
    """A snapshot of the valid tokens' principals."""

    def __init__(self, tokens: Iterable[Token] = ()) -> None:
        self.by_digest: dict[str, Principal] = {}
        self.by_id: dict[str, Principal] = {}
        self.has_writer_tokens = False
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
