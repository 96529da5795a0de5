#!/usr/bin/env python3
"""Times the prefill and decode of two builds of tfx in turns, to find whether a change has cost any speed.

A shared machine's speed drifts, so each figure is the median of the ratios within the rounds.

    compare_builds.py OLD_TFX NEW_TFX MODEL...
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

PHASES = ("prefill", "decode")


def rates(program: str, model: Path, args: argparse.Namespace) -> list[float]:
    """Returns the tokens per second of each phase."""
    flags = {"-m": model, "-t": args.threads, "-p": 512, "-n": 64, "-d": args.depth, "-r": 1, "-o": "json"}
    command = [program, "bench", "--device", "cpu", *(str(word) for flag in flags.items() for word in flag)]
    return [test["avg_ts"] for test in json.loads(subprocess.run(command, check=True, capture_output=True).stdout)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", nargs=2, metavar="TFX", help="the old build, and the new one")
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--depth", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=8)
    args = parser.parse_args()

    print("| Model | Test | Old | New | Ratio | Range |\n|---|---|---:|---:|---:|---:|")
    for model in args.models:
        samples: list[list[list[float]]] = [[], []]
        for turn in range(args.rounds):
            for side in (turn % 2, 1 - turn % 2):
                samples[side].append(rates(args.programs[side], model, args))
        for index, phase in enumerate(PHASES):
            old, new = ([one[index] for one in side] for side in samples)
            ratios = [after / before for before, after in zip(old, new, strict=True)]
            medians = [statistics.median(values) for values in (old, new, ratios)]
            cells = "{:.1f} | {:.1f} | {:.3f}".format(*medians)
            print(f"| {model.stem} | {phase} | {cells} | {min(ratios):.2f} to {max(ratios):.2f} |", flush=True)


if __name__ == "__main__":
    main()
