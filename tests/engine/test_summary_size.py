import pickle
from random import Random

from benchmarks.calibration import PRINTS, Script
from headway.engine.judge import Judge
from headway.model import events as ev


def test_a_summary_stays_bounded_over_a_very_long_run():
    run, judge, rng, sizes = Script("long", metrics=("files",), infer_progress=True), Judge(), Random(0), []
    taken = 0
    for step in range(1, 10_001):
        run.add(ev.Usage, 3, request=f"q{step}", input_tokens=900, cost_usd=0.01)
        run.add(ev.ToolStarted, call=f"c{step}", tool=f"tool{step}", input=PRINTS.of_input(f"make {step}"))
        # Some calls never report back.
        if step % 3:
            words = " ".join("".join(rng.choices("ghijklmnop", k=6)) for _ in range(25))
            run.add(ev.ToolFinished, call=f"c{step}", ok=step % 7 > 0, output=PRINTS.of_output(words))
        if step % 10 == 0:
            run.add(ev.Progress, metric="files", artifact_hash=f"h{step}", value=step)
            run.add(ev.WaitStarted, wait=f"w{step}", blocker=f"job {step}", blocker_type="external")
            run.add(ev.WaitEnded, wait=f"w{step}")
            run.add(ev.Compacted)
        if step % 1000 == 0:
            (judged,) = judge.advance(run.events[taken:], run.at)
            taken = len(run.events)
            sizes.append(len(pickle.dumps(judged.summary)))
    assert judged.summary.steps > 6000
    assert max(sizes) < 1.05 * sizes[0]
