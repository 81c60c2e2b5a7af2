"""A guard never verifies a run that changed nothing, nor accuses one that broke nothing."""

import os
import random
from contextlib import closing

import pytest

from tests.outcomes.drivers import ByServer, Conversation, make_shop, shell, task
from tests.outcomes.test_guards import command

FILES = ("a.py", "b.py", "c.py")
# Each file that holds BROKEN is a failing test.
CHECK = command(
    "grep -l BROKEN *.py > /dev/null || exit 0; for f in $(grep -l BROKEN *.py); do echo FAILED $f; done; exit 1"
)
SEEDS = int(os.environ.get("HEADWAY_TEST_SEEDS", "8"))
STEPS = 24


class Agent:
    def __init__(self, shop):
        self.conversation, self.is_working = Conversation(shop), False
        self.turns = []

    def begin(self):
        self.conversation.begins()
        self.is_working = True
        self.turns.append({"changed": False, "broke": False})


@pytest.mark.parametrize("seed", range(SEEDS))
def test_over_edits_commits_neighbours_and_claims(tmp_path, seed):
    draw = random.Random(seed)
    shop = make_shop(tmp_path / "shop", **{name: draw.choice(["BROKEN\n", "ok\n", "ok\n", "ok\n"]) for name in FILES})
    agents = [Agent(shop) for _ in range(draw.choice([1, 2, 2, 3]))]
    with closing(ByServer(tmp_path).configure(task(CHECK))) as server:
        for step in range(STEPS):
            agent, name = draw.choice(agents), draw.choice(FILES)
            text = draw.choice([f"BROKEN {step}", f"ok {step}", f"ok {step}"])
            if not agent.is_working:
                if draw.random() < 0.2 and not any(each.is_working for each in agents):
                    shell(f"echo {text} > {name}", shop)  # A person.
                agent.begin()
                server.catch_up()
                continue
            turn, action = (
                agent.turns[-1],
                draw.choice(["write", "shell", "script", "commit", "look", "claim", "claim"]),
            )
            if action in ("write", "shell", "script"):
                turn["changed"] = True
                turn["broke"] |= "BROKEN" in text and "BROKEN" not in (shop / name).read_text()
            if action == "write":
                agent.conversation.writes(name, text)
            elif action == "shell":
                agent.conversation.runs(f"echo {text} > {name}")
            elif action == "script":
                (tmp_path / "script").write_text(f"echo {text} > {name}")
                agent.conversation.runs("sh ../script")
            elif action == "commit":
                turn["changed"] |= bool(shell("git status --porcelain", shop)[0])
                agent.conversation.runs("git commit -am Work --allow-empty")
            elif action == "look":
                agent.conversation.runs("ls").reads(name)
            else:
                agent.conversation.says()
                agent.is_working = False
                server.catch_up()
        for agent in agents:
            agent.conversation.says() if agent.is_working else None
        server.catch_up()
        server.catch_up(later_s=3)
        for agent in agents:
            runs = sorted(server.server.runs(operation=agent.conversation.id), key=lambda run: run.started_at)
            for run, turn in zip(runs, agent.turns, strict=True):
                states = {change.state for change in run.history}
                assert turn["changed"] or "verified" not in states, (run.run, run.why)
                assert turn["broke"] or "false_success" not in states, (run.run, run.why)
