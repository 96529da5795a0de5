#!/usr/bin/env python3
"""Times tfx and llama.cpp from their start to the first token and out, in turns, with the file in the page cache.

compare_start.py TFX LLAMA_BENCH MODEL [LLAMA_BENCH_FLAG...]
"""

import os
import statistics
import subprocess
import sys
import time

ROUNDS = 8  # The first only warms the cache.
PROMPT = "Hi"


def run(command: list[str]) -> tuple[float, float]:
    """Returns seconds, and peak resident megabytes."""
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"this failed: {' '.join(command)}")
    return time.monotonic() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    tfx, llama_bench, model, *flags = sys.argv[1:]
    tokens = len(subprocess.check_output([tfx, "tokenize", "-m", model, "-p", PROMPT]).split())
    shared = ["-m", model, "-t", "2"]
    commands = {
        "tfx": [tfx, "run", *shared, "--raw", "-p", PROMPT, "-n", "1"],
        "llama.cpp": [llama_bench, *shared, "-p", str(tokens), "-n", "0", "-r", "1", "--no-warmup", *flags],
    }
    samples: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for turn in range(ROUNDS):
        for name in sorted(commands, reverse=turn % 2 == 1):
            samples[name].append(run(commands[name]))
    medians = {}
    for name, runs in samples.items():
        seconds, megabytes = zip(*runs[1:], strict=True)
        medians[name] = statistics.median(seconds)
        print(f"{name}: {medians[name]:.2f} s ({min(seconds):.2f} to {max(seconds):.2f}), {max(megabytes):.0f} MB")
    print(f"tfx takes {medians['tfx'] / medians['llama.cpp']:.2f} of llama.cpp's time, for {tokens} tokens")


if __name__ == "__main__":
    main()
