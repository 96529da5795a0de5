#!/usr/bin/env python3
"""Times the prefill and decode of two builds of tfx in turns, to find whether a change has cost any speed.

A shared machine's speed moves by a third within seconds, which would hide a small change. So both programs run at once,
and are stopped and continued in turn every 25 ms. Each figure is the median of the ratios within the rounds.

    compare_builds.py OLD_TFX NEW_TFX MODEL...
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

PHASES = ("prefill", "decode")
TURN_SECONDS = 0.025


def race(programs: list[str], model: Path, args: argparse.Namespace) -> list[list[float]]:
    """Returns each program's tokens per second in each phase, counting only the time that it had."""
    flags = {"-m": model, "-t": args.threads, "-p": 512, "-n": 64, "-d": args.depth, "-r": 1, "-o": "json"}
    words = [str(word) for flag in flags.items() for word in flag]
    runs = [subprocess.Popen([name, "bench", "--device", "cpu", *words], stdout=subprocess.PIPE) for name in programs]
    try:
        while any(run.poll() is None for run in runs):
            for running, waiting in (runs, runs[::-1]):
                waiting.send_signal(signal.SIGSTOP)
                running.send_signal(signal.SIGCONT)
                time.sleep(TURN_SECONDS)
    finally:
        for run in runs:
            run.kill()
    if any(run.returncode != 0 for run in runs):
        sys.exit(f"a build could not time {model}")
    return [[len(runs) * test["avg_ts"] for test in json.loads(run.communicate()[0])] for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs=2, metavar="TFX", help="the old build, and the new one")
    parser.add_argument("models", nargs="+", type=Path, help="each must fit in memory twice")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print("| Model | Test | Old | New | Ratio | Range |\n|---|---|---:|---:|---:|---:|")
    for model in args.models:
        rounds = [race(args.programs, model, args) for _ in range(args.rounds)]
        for index, phase in enumerate(PHASES):
            old, new = ([both[side][index] for both in rounds] for side in (0, 1))
            ratios = [after / before for before, after in zip(old, new, strict=True)]
            cells = "{:.1f} | {:.1f} | {:.3f}".format(*(statistics.median(values) for values in (old, new, ratios)))
            print(f"| {model.stem} | {phase} | {cells} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
