"""Hold what each reader is told to what is really wrong with the agents."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from benchmarks.simulation.agents import TICK_S, WINDOW_S, Agent, Trouble
from headway.incidents.model import Incident
from headway.notify.messages import Message

READERS = ("web", "data")
# After downtime, silence proves nothing for a window.
GRACE_S = WINDOW_S + 2 * TICK_S
RATE_LIMITED_S = 60


def readers_of(agent: Agent) -> tuple[str, ...]:
    return (agent.owner,) if agent.owner in READERS else READERS


class Audit:
    def __init__(self, agents: Iterable[Agent]) -> None:
        self.agents = {agent.name: agent for agent in agents}
        self.faults, self.tally = list[str](), Counter[str]()
        self.now = 0.0
        self.silenced_until = defaultdict[int, float](float)
        """By incident, for those that the person acknowledged, snoozed or dismissed."""
        self.acknowledged = set[int]()
        self.in_flight_at_crash = set[tuple[str, int]]()
        self._told = set[tuple[str, int]]()
        self._told_of = set[tuple[str, Trouble]]()
        self._believed_open = set[tuple[str, int]]()
        self._checked = set[tuple[str, Trouble]]()
        self._agent_of: dict[int, Agent] = {}

    def fail(self, fault: str) -> None:
        self.faults.append(f"at {self.now:.0f} s, {fault}")

    def agent_of(self, incident: Incident) -> Agent:
        return self.agents[incident.operation.partition("#")[0]]

    def link(self, active: list[Incident]) -> None:
        """Note the server's incidents for the current troubles. The server must have had all the evidence."""
        for incident in active:
            if trouble := self.agent_of(incident).trouble:
                trouble.incidents.add(incident.id)
            else:
                self.fail(f"incident {incident.id} is active, and nothing is wrong with {incident.operation}")

    def read(self, reader: str, message: Message) -> None:
        self.tally["messages"] += 1
        for id in message.incidents:
            alerts = [alert for alert in message.alerts if alert.incident.id == id]
            kinds, agent = {alert.kind for alert in alerts}, self.agent_of(alerts[0].incident)
            self._agent_of[id] = agent
            about = f"incident {id} of {agent.name}, to {reader}"
            if reader not in readers_of(agent):
                self.fail(f"{about}, went to the wrong channel")
            if kinds - {"resolved"} and self.now < self.silenced_until[id]:
                self.fail(f"{about}, was told though the person had silenced it")
            if "opened" in kinds:
                self._read_opened(reader, alerts[0].incident, agent, about, is_over="resolved" in kinds)
            if "resolved" in kinds:
                self.tally["resolved, and true"] += 1
                self._believed_open.discard((reader, id))
                if agent.trouble and id in agent.trouble.incidents:
                    self.fail(f"{about}, was called resolved while its trouble lasts")
                if (reader, id) not in self._told and id not in self.acknowledged:
                    self.fail(f"{about}, was resolved without having been told")

    def _read_opened(self, reader: str, incident: Incident, agent: Agent, about: str, *, is_over: bool) -> None:
        own = [each for each in agent.troubles if incident.id in each.incidents]
        if (reader, incident.id) in self.in_flight_at_crash:
            self.in_flight_at_crash.remove((reader, incident.id))
            self.tally["told again after a crash"] += 1
        elif (reader, incident.id) in self._told or any((reader, each) in self._told_of for each in own):
            self.fail(f"{about}, was told again")
        if not (agent.trouble or (agent.troubles and agent.troubles[-1].is_failure)):
            self.fail(f"{about}, was told when it was over")
        self.tally["failures told after they were over"] += is_over
        self._told.add((reader, incident.id))
        self._told_of.update((reader, each) for each in own)
        self._believed_open.add((reader, incident.id))

    def check_lasting(self, watching_since: float, reachable_since: Mapping[str, float]) -> None:
        """Check that each trouble which Headway has had the time and the means to tell is known to be open."""
        for agent in self.agents.values():
            if not (trouble := agent.trouble) or trouble.is_dismissed:
                continue
            due_at = max(trouble.began_at, watching_since + GRACE_S) + trouble.shows_after_s
            if any(
                self.now < self.silenced_until[id] + RATE_LIMITED_S
                for id in trouble.incidents
                if id in self.silenced_until
            ):
                continue
            for reader in readers_of(agent):
                if (
                    self.now > max(due_at, reachable_since[reader]) + RATE_LIMITED_S
                    and (reader, trouble) not in self._checked
                ):
                    self._checked.add((reader, trouble))
                    self.tally["lasting troubles, by reader"] += 1
                    if not any((reader, id) in self._believed_open for id in trouble.incidents):
                        self.fail(f"{reader} has not been told of {agent.name} (incidents {trouble.incidents})")

    def check_end(self, dismissed: set[int]) -> None:
        """Once all is well and quiet, each failure must have been told, and each reader's last word be "resolved"."""
        for agent in self.agents.values():
            self.tally["troubles"] += len(agent.troubles)
            for reader in readers_of(agent):
                # The next incident of an agent stands in for one that a channel had not yet taken.
                latest = max((id for who, id in self._told if who == reader and self._agent_of[id] is agent), default=0)
                for id in {id for each in agent.troubles if each.is_failure for id in each.incidents}:
                    if id > latest and id not in self.silenced_until:
                        self.fail(f"{reader} was never told of the failure of {agent.name} (incident {id})")
                if (reader, latest) in self._believed_open and latest not in dismissed:
                    self.fail(f"{reader} was never told that incident {latest} of {agent.name} is resolved")
