"""Time Piazzi beside its fastest peers, after checking that the answers agree.

    uv run --group bench python benchmarks/run.py [topic ...] [--only TEXT]

Each topic is a module here with a `cases()` generator of
(label, peer's name, target ratio, ours, peer, check(our result, peer's result)).
The two sides take turns, and the ratio is that of their median times: above 1, Piazzi is faster.
"""

import argparse
import importlib
import math
import re
import statistics
import sys
import time
from pathlib import Path

SECONDS_PER_CASE = 1.5
TOPICS = sorted(p.stem for p in Path(__file__).parent.glob("*.py") if re.search(r"^def cases\(", p.read_text(), re.M))


def timed(job, calls):
    started = time.perf_counter()
    for _ in range(calls):
        job()
    return (time.perf_counter() - started) / calls


def measure(ours, peer):
    first = [timed(job, 1) for job in (ours, peer)]
    calls = [math.ceil(0.02 / seconds) for seconds in first]
    rounds = max(1 if sum(first) > 2 else 3, min(15, int(SECONDS_PER_CASE / (sum(first) + 0.04))))
    times = ([], [])
    for _ in range(rounds):
        for job, count, seconds in zip((ours, peer), calls, times, strict=True):
            seconds.append(timed(job, count))
            time.sleep(
                min(0.15, 3 * seconds[-1])
            )  # A BLAS's threads spin on after a call, and would slow the other side.
    return map(statistics.median, times)


def duration(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 0)) if seconds >= pair[1])
    return f"{seconds / (size or 1e-6):.3g} {unit}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("topics", nargs="*", help=", ".join(TOPICS))
    parser.add_argument("--only", default="", help="time only the cases whose label holds this text")
    options = parser.parse_args()
    short = 0
    print("| Job | Peer | Piazzi | Peer's time | Ratio | Target |\n|---|---|--:|--:|--:|--:|")
    for topic in options.topics or TOPICS:
        for label, peer_name, target, ours, peer, check in importlib.import_module(topic).cases():
            if options.only in label:
                check(ours(), peer())
                our_time, peer_time = measure(ours, peer)
                ratio = peer_time / our_time
                short += ratio < target
                cells = label, peer_name, duration(our_time), duration(peer_time), f"{ratio:.3g}×"
                print("|", " | ".join(cells), f"| {target:.3g}×{' (short)' * (ratio < target)} |", flush=True)
    return 1 if short else 0


if __name__ == "__main__":
    sys.exit(main())
