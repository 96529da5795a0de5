#!/usr/bin/env python3
"""Times a pipeline of ranks with one thread each against one process with one thread, in turns, and compares memory.

    compare_ranks.py --tfx build/mpi/bin/tfx --mpirun PATH/mpirun --models DIR

A missing model is generated, which needs `pip install gguf numpy`.
"""

import argparse
import json
import re
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

from compare import Case, cell, generate

PROMPT, GENERATED = 2048, 64
# Runs its arguments, and reports their peak resident memory.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
sys.stderr.write(f"peak {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss} KiB\\n")
"""


def measure(command: list[str]) -> dict[str, float]:
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        sys.exit(result.stderr)
    prefill, decode = (row["avg_ts"] for row in json.loads(result.stdout))
    peak = max(map(int, re.findall(r"peak (\d+) KiB", result.stderr)))
    return {
        f"Prefill {PROMPT}, tokens/s": prefill,
        f"Decode {GENERATED}, tokens/s": decode,
        "Peak resident memory of the largest process, MB": peak * 1024 / 1e6,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--mpirun", default="mpirun", help="with any flags of its own")
    parser.add_argument("--models", type=Path, required=True, help="where the generated models are kept")
    parser.add_argument("--ranks", default="2")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    model = generate(Case("llama-3.2-1b", "Q4_K_M"), args.models)
    alone = [sys.executable, "-c", METER, args.tfx, "bench", "-m", str(model), "-t", "1", "-r", "1", "-o", "json"]
    alone += ["-p", str(PROMPT), "-n", str(GENERATED)]
    piped = [*shlex.split(args.mpirun), "-n", args.ranks, *alone, "--mpi"]
    rounds = [(measure(alone), measure(piped)) for _ in range(args.rounds)]

    print(f"| | One process | {args.ranks} ranks | Ratio |\n|---|---:|---:|---:|")
    for name in rounds[0][0]:
        one, many = ([figures[name] for figures in side] for side in zip(*rounds, strict=True))
        print(f"| {name} | {cell(one)} | {cell(many)} | {statistics.median(many) / statistics.median(one):.2f}× |")


if __name__ == "__main__":
    main()
