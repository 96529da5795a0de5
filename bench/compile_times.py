#!/usr/bin/env python3
"""Measures the CPU time (user and system) and the peak memory of compiling users' programs against tfx::compiled."""

import argparse
import os
import shlex
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CUSTOM_FAMILY = """\
#include "gpt2/gpt2.hpp"

int main(int, char** argv) {
  tfx::Chat chat{tfx::load<Gpt2>(argv[1])};
  for (std::string_view piece : chat.reply(argv[2])) fmt::print("{}", piece);
}
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def programs(checkout: Path, scratch: Path) -> dict[str, list[Path]]:
    """Returns the source files of each program that this checkout has."""
    examples = checkout / "examples"
    sources = {
        "Light program": [examples / "minimal/answer.cpp"],
        "Custom family": [scratch / "custom_family.cpp"],
        "Own kernel": [examples / "own_kernels/conformance.cpp", examples / "own_kernels/delta_rule.cpp"],
    }
    return {name: files for name, files in sources.items() if all(file.exists() for file in files)}


def compile_all(compiler: list[str], checkout: Path, files: list[Path], scratch: Path) -> Cost:
    """Compiles the files one after another. Their times add up, and their peaks do not."""
    seconds = megabytes = 0.0
    for file in files:
        command = [*compiler, f"-I{checkout}/include", f"-I{checkout}/examples", "-c", str(file), "-o", f"{scratch}/o"]
        _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
        if status != 0:
            sys.exit(f"failed: {shlex.join(command)}")
        seconds += usage.ru_utime + usage.ru_stime
        megabytes = max(megabytes, usage.ru_maxrss * 1024 / 1e6)
    return Cost(seconds, megabytes)


def median_seconds(costs: list[Cost]) -> float:
    return statistics.median(cost.seconds for cost in costs)


def describe(costs: list[Cost]) -> str:
    if not costs:
        return "-"
    seconds, peak = [cost.seconds for cost in costs], max(cost.megabytes for cost in costs)
    return f"{median_seconds(costs):.1f} s ({min(seconds):.1f} to {max(seconds):.1f}), {peak:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, whose runs alternate with this one's")
    parser.add_argument("--headers", type=Path, default=ROOT / "build/conda/include", help="those of the dependencies")
    parser.add_argument("--compiler", default="g++ -O2", help="the command and its flags (default: %(default)s)")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if args.against and not (args.against / "include/tfx").is_dir():
        parser.error(f"{args.against} is not a checkout of tfx")

    compiler = [*shlex.split(args.compiler), "-std=c++20", "-DNDEBUG", "-DTFX_COMPILED", "-isystem", str(args.headers)]
    checkouts = [ROOT, args.against.resolve()] if args.against else [ROOT]
    print("| Program | This checkout |" + (" The other | Ratio |" if args.against else ""))
    print("|---|---:|" + ("---:|---:|" if args.against else ""))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "custom_family.cpp").write_text(CUSTOM_FAMILY)
        for name in programs(ROOT, scratch):
            costs: list[list[Cost]] = [[] for _ in checkouts]
            for turn in range(args.rounds):
                for side in sorted(range(len(checkouts)), reverse=turn % 2 == 1):
                    if files := programs(checkouts[side], scratch).get(name):
                        costs[side].append(compile_all(compiler, checkouts[side], files, scratch))
            cells = [name, *map(describe, costs)]
            if args.against:
                cells.append(f"{median_seconds(costs[0]) / median_seconds(costs[1]):.2f}" if costs[1] else "-")
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
