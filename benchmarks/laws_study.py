"""How often `pz.discover` finds a law from its data.

A formula is right if its RMS error over ranges 40% wider is within three times that of the true law with fitted
constants, or 1% of the spread there. It is plain if it also has at most one more fitted constant than the law.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

import piazzi as pz

sys.path.insert(0, str(Path(__file__).parent))
from fresh_laws import Law, error_beyond, laws


def reference_laws():
    folder = Path(os.environ["PIAZZI_REFERENCE"]) / "laws"
    for case in json.loads((folder / "cases.json").read_text()):
        data, beyond = (
            {column.name: column.to_numpy() for column in pz.read(folder / f"{case['name']}{suffix}")}
            for suffix in (".csv", ".beyond.csv")
        )
        yield Law(case["name"], data, beyond, case["constants"], case["limit"])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--reference", action="store_true", help="the laws under PIAZZI_REFERENCE")
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--noise", type=float, default=0.01, help="as a share of the spread of y")
    parser.add_argument("--every", type=int, default=1, help="take only every so many laws")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    chosen = reference_laws() if options.reference else laws(options.seed, options.rows, options.noise, options.every)
    right = plain = silent = 0
    times = []
    for law in chosen:
        if options.names and law.name not in options.names:
            continue
        started = time.perf_counter()
        found = pz.discover(law.data, y="y")
        times.append(time.perf_counter() - started)
        excess = error_beyond(found[0], law.beyond) / law.limit
        is_plain = excess <= 1 and len(found[0].params) <= law.constants + 1
        warned = any("cannot choose" in note or "more than noise" in note for note in found.notes)
        right, plain, silent = right + (excess <= 1), plain + is_plain, silent + (not excess <= 1 and not warned)
        if not is_plain:
            print(f"{law.name}: {found[0].model}, at {excess:.2f} of the limit{', with a note' * warned}", flush=True)
    print(
        f"Of {len(times)}: {right} right, {plain} plain, {silent} wrong with no note. "
        f"Median {statistics.median(times):.2f} s, longest {max(times):.1f} s."
    )


if __name__ == "__main__":
    main()
