"""The simulated agents. Each is a generator that takes one step for each tick, and records its real troubles."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count
from random import Random

TICK_S, WINDOW_S = 10, 60
ALIVE = {"heartbeat_s": TICK_S, "window_s": WINDOW_S}

Steps = Iterator[None]


@dataclass(eq=False)
class Trouble:
    began_at: float
    shows_after_s: float
    """How long Headway's rules take to alert on it."""
    is_failure: bool
    """It must be told even if it is over by then."""
    is_over: bool = False
    is_dismissed: bool = False
    incidents: set[int] = field(default_factory=set)
    """The incidents that the server had for it."""


class Agent:
    def __init__(self, name: str, random: Random, **labels: str) -> None:
        self.name, self.troubles, self.rows, self.now = name, list[Trouble](), list[dict[str, object]](), 0.0
        self.owner, self._random, self._labels = labels.get("owner"), random, labels
        self._operations, self._operation, self._numbers = count(), "", Counter[str]()

    @property
    def trouble(self) -> Trouble | None:
        return self.troubles[-1] if self.troubles and not self.troubles[-1].is_over else None

    def _send(self, kind: str, run: str = "a", source: str = "", **fields: object) -> None:
        self._numbers[source := source or run] += 1
        origin = {"operation": self._operation, "run": run, "source": source, "source_seq": self._numbers[source]}
        self.rows.append({"kind": kind, "id": f"{source}{self._numbers[source]}", **origin, **fields})

    def _start(self, runs: str = "a", **fields: object) -> None:
        self._operation, self._numbers = f"{self.name}#{next(self._operations)}", Counter()
        for run in runs:
            self._send("started", run, **{"agent": self.name} | self._labels | fields)

    def _spend(self, *choices: int, sending: str = "", runs: str = "a") -> Steps:
        """Pass one of these numbers of seconds, sending a heartbeat or progress at each tick."""
        for _ in range(self._random.choice(choices) // TICK_S):
            for run in runs if sending else ():
                self._send(sending, run, **({"value": self.now} if sending == "progress" else {}))
            yield

    def _suffer(self, shows_after_s: float, *, is_failure: bool = False) -> None:
        # A failure after a dismissal is news again.
        if not self.trouble or self.trouble.is_dismissed:
            self._recover()
            self.troubles.append(Trouble(self.now, shows_after_s, is_failure))

    def _recover(self) -> None:
        if self.trouble:
            self.trouble.is_over = True

    def _finish(self, runs: str = "a") -> Steps:
        self._recover()
        yield from self._spend(10, 30, sending="progress", runs=runs)
        for run in runs:
            self._send("claimed_done", run)

    def asks(self) -> Steps:
        self._start(**ALIVE)
        for number in range(self._random.randint(1, 3)):
            yield from self._spend(0, 30, sending="progress")
            self._send("wait_started", wait=f"q{number}", blocker="you", blocker_type="human")
            self._suffer(0)
            yield from self._spend(20, 200, 900, sending="heartbeat")
            self._send("wait_ended", wait=f"q{number}")
            self._recover()
        yield from self._finish()

    def falls_silent(self) -> Steps:
        self._start(**ALIVE)
        for _ in range(self._random.choice((1, 1, 6))):
            yield from self._spend(10, 20, sending="progress")
            self._suffer(3 * TICK_S)
            yield from self._spend(30, 40, 50, 700)
            self._recover()
        yield from self._finish()

    def deadlocks(self) -> Steps:
        self._start("ab", **ALIVE)
        yield from self._spend(20, sending="progress", runs="ab")
        for run, other in ("ab", "ba"):
            self._send("wait_started", run, wait="peer", blocker=other)
        self._suffer(WINDOW_S)
        yield from self._spend(30, 300, 900, sending="heartbeat", runs="ab")
        for run in "ab":
            self._send("wait_ended", run, wait="peer")
        yield from self._finish("ab")

    def hangs(self) -> Steps:
        self._start(window_s=WINDOW_S, unattended=True)
        self._send("tool_started", call="fetch")
        self._suffer(7 * WINDOW_S)
        yield from self._spend(100, 700, 1500)
        self._send("tool_finished", call="fetch")
        yield from self._finish()

    def claims_falsely(self) -> Steps:
        self._start(window_s=WINDOW_S, checks=["tests"])
        for result in ("failed", "passed"):
            yield from self._spend(10, 30, sending="progress")
            self._send("claimed_done")
            self._send("outcome_checked", source="ci", check="tests", result=result, depends_on=[self.rows[-1]["id"]])
            if result == "failed":
                self._suffer(0, is_failure=True)
                yield from self._spend(30, 600)
                # Its next work is not yet a success, but its claim is withdrawn.
                self.troubles[-1].shows_after_s = float("inf")
        self._recover()

    def fails_for_a_while(self) -> Steps:
        """Run as a job or serve a request: fail a few times, then succeed."""
        for fails in [True] * self._random.choice((0, 1, 1, 4)) + [False]:
            self._start(window_s=WINDOW_S)
            self._send("failed" if fails else "claimed_done")
            self._suffer(0, is_failure=True) if fails else self._recover()
            yield from self._spend(20, 200)

    def live(self, episode: str, until: float) -> Steps:
        while self.now < until:
            yield from self._spend(10, 100, 400)
            yield from getattr(self, episode)()


def fleet(random: Random, until: float) -> dict[Agent, Steps]:
    roles = [
        ("asker", "asks", {"owner": "web"}),
        ("stray", "asks", {"owner": "nobody"}),
        ("flaky", "falls_silent", {}),
        ("pair", "deadlocks", {"owner": "data"}),
        ("hanger", "hangs", {}),
        ("boaster", "claims_falsely", {"owner": "web"}),
        ("shop-job", "fails_for_a_while", {"job": "nightly", "project": "shop", "owner": "data"}),
        ("blog-job", "fails_for_a_while", {"job": "nightly", "project": "blog", "owner": "data"}),
        ("service", "fails_for_a_while", {}),
    ]
    agents = {Agent(name, Random(random.random()), **labels): episode for name, episode, labels in roles}
    return {agent: agent.live(episode, until) for agent, episode in agents.items()}
