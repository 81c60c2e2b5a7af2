"""python -m benchmarks.simulation [SEEDS] [HOURS] [FIRST_SEED]"""

import sys
import tempfile
from collections import Counter
from pathlib import Path

from benchmarks.simulation.world import simulate


def main() -> None:
    seeds, hours, first = (*map(int, sys.argv[1:]), *(20, 2, 0)[len(sys.argv) - 1 :])
    tally, faults = Counter[str](), 0
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory() as folder:
            audit = simulate(Path(folder), seed, hours * 3600)
        tally += audit.tally
        faults += len(audit.faults)
        for fault in audit.faults:
            print(f"seed {seed}: {fault}", flush=True)
    print(f"{seeds} fleets for {hours} hours each: {faults} faults")
    print("\n".join(f"{number:>10,} {name}" for name, number in sorted(tally.items())))
    sys.exit(bool(faults))


main()
