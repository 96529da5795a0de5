#!/usr/bin/env python3
"""Times two builds of tfx from their start to the first token's logits, in turns, with the files in the page cache.

compare_load.py OLD_TFX NEW_TFX MODEL [FLAG...]
"""

import os
import statistics
import subprocess
import sys
import time

ROUNDS = 16


def run(program: str, model: list[str]) -> tuple[float, float]:
    """Returns seconds, and peak resident megabytes."""
    command = [program, "logits", "-m", *model, "--tokens", "-", "-o", os.devnull, "-t", "2"]
    start = time.monotonic()
    process = subprocess.Popen(command, stdin=subprocess.PIPE)
    assert process.stdin is not None
    process.stdin.write(b"1")
    process.stdin.close()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{program} failed")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    programs, model = sys.argv[1:3], sys.argv[3:]
    samples: list[list[tuple[float, float]]] = [[], []]
    for turn in range(ROUNDS):
        for side in (turn % 2, 1 - turn % 2):
            samples[side].append(run(programs[side], model))
    old, new = ([statistics.median(column) for column in zip(*side[1:], strict=True)] for side in samples)
    print(f"{old[0]:.2f} s to {new[0]:.2f} s ({new[0] / old[0]:.2f}x); {old[1]:.0f} MB to {new[1]:.0f} MB")


if __name__ == "__main__":
    main()
