"""Tell who is calling, from a token or from a session."""

import asyncio
import time
from math import inf

from headway.auth import tokens
from headway.auth.principals import LOCAL_OPERATOR, LOCAL_VERIFIER, LOCAL_WRITER, Principal, Principals
from headway.auth.tokens import LoginSession, digest_of
from headway.client import credentials
from headway.server import clock
from headway.server.monitor import Monitor

TRUSTED_FOR_S = 2.0
"""How long a revoked token may go on working on any replica."""


class Authenticator:
    def __init__(self, monitor: Monitor, *, require_token: bool) -> None:
        """Raise OSError if the data folder cannot take this host's credentials."""
        self.require_token = require_token
        self._monitor = monitor
        self._callers, self._read_at = Principals(), -inf
        self._reading = asyncio.Lock()
        self._local: dict[str, Principal] = {}
        # New at each start: after a crash, a command may have shown the old ones to whatever took over the port.
        for role, caller in (("operator", LOCAL_OPERATOR), ("verifier", LOCAL_VERIFIER), ("writer", LOCAL_WRITER)):
            secret = tokens.new_secret() if require_token or role != "writer" else None
            credentials.keep(str(monitor.data), role, secret)
            if secret:
                self._local[digest_of(secret)] = caller

    async def callers(self, *, within_s: float = TRUSTED_FOR_S) -> Principals:
        since = time.monotonic() - within_s
        if self._read_at < since:
            async with self._reading:
                if self._read_at < since:
                    began = time.monotonic()
                    self._callers, self._read_at = Principals(await self._monitor.query(tokens.every)), began
        return self._callers

    async def holder_of(self, secret: str) -> Principal | None:
        digest = digest_of(secret)
        known = self._local.get(digest) or (await self.callers()).by_digest.get(digest)
        if known or not credentials.id_of(secret):
            return known
        # A token that was made a moment ago works at once.
        return (await self.callers(within_s=0)).by_digest.get(digest)

    async def session(self, cookie: str) -> LoginSession | None:
        return await self._monitor.query(tokens.find_session, cookie, clock.now())

    async def opener_of(self, session: LoginSession) -> Principal | None:
        """A session ends with the token that opened it."""
        if (id := session.token_id) is None:
            return LOCAL_OPERATOR
        return (await self.callers()).by_id.get(id) or (await self.callers(within_s=0)).by_id.get(id)
