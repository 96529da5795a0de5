#!/usr/bin/env python3
"""Times tfx's CUDA build against llama.cpp's, and prints the table.

The engines take turns on the same file. llama.cpp runs with each of its candidate flags, and each
test reports the best. Figures are medians over all repetitions.
"""

import argparse
import os
import statistics
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from compare import PHASES, Case, bytes_and_products, cell, generate
from engines import run_json


@dataclass(frozen=True)
class GpuCase:
    model: Case
    placement: str
    prompt: int
    tfx_flags: str
    llama_flags: str  # Lists make llama-bench try each value.


CPUS = len(os.sched_getaffinity(0))
CASES = [
    GpuCase(Case("llama-3.1-8b", "Q4_K_M"), "all on the GPU", 2048, "--device cuda", "-fa on -ub 512,2048"),
    GpuCase(
        Case("qwen3-30b-a3b", "Q4_K_M"),
        "experts on the CPU",
        4096,
        "--device cuda --cpu-moe",
        f"-fa on -ncmoe 99 -lm none -b 4096 -ub 4096 -t {CPUS}",
    ),
]


def measure(command: list[str], flags: str, samples: dict[tuple[str, str], list[float]]) -> None:
    """Adds to the samples, which are by phase and by the settings that were swept."""
    rows = run_json([*command, *flags.split()])
    if not rows:
        sys.exit(f"this failed: {' '.join(command)} {flags}")
    for row in rows:
        settings = f"-t {row['n_threads']} -ub {row.get('n_ubatch', row['n_batch'])}"
        samples["decode" if row["n_gen"] else "prefill", settings] += row["samples_ts"]
        print(Path(command[0]).name, settings, [round(rate, 1) for rate in row["samples_ts"]], file=sys.stderr)


def best(samples: dict[tuple[str, str], list[float]], phase: str) -> list[float]:
    return max((rates for (own, _), rates in samples.items() if own == phase), key=statistics.median, default=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tfx", default="build/cuda/bin/tfx")
    parser.add_argument("--llama", help="llama.cpp's llama-bench, built with CUDA")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where the generated models are kept")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--generate-only", action="store_true")
    args = parser.parse_args()

    with ThreadPoolExecutor() as pool:
        files = list(pool.map(lambda case: generate(case.model, args.models), CASES))
    if args.generate_only:
        return

    ceilings = run_json([args.tfx, "bench", "--ceilings", "--device", "cuda", "-o", "json"])[0]
    lines = ["| Model | Test | tfx | llama.cpp | Ratio |", "|---|---|---:|---:|---:|"]
    for case, file in zip(CASES, files, strict=True):
        common = ["-m", str(file), "-p", str(case.prompt), "-n", "128", "-r", "2", "-o", "json"]
        ours: dict[tuple[str, str], list[float]] = defaultdict(list)
        theirs: dict[tuple[str, str], list[float]] = defaultdict(list)
        for _ in range(args.rounds):
            measure([args.tfx, "bench", *common], case.tfx_flags, ours)
            if args.llama:
                measure([args.llama, *common], case.llama_flags, theirs)
        for phase in PHASES:
            rate, peer = statistics.median(best(ours, phase)), best(theirs, phase)
            test = f"prefill {case.prompt}" if phase == "prefill" else "decode 128"
            against = f"{cell(peer)} | {rate / statistics.median(peer):.2f}×" if peer else " | "
            lines.append(f"| {case.model}, {case.placement} | {test} | {cell(best(ours, phase))} | {against} |")
        if case is CASES[0]:
            read = bytes_and_products(file, case.model)[0] * statistics.median(best(ours, "decode")) / 1e9
            share = f"{case.model} decodes at {read:.0f} GB/s, {read / ceilings['gpu_read_gb_s']:.0%} of that."
    print(f"{ceilings['gpu_info']} reads {ceilings['gpu_read_gb_s']:.0f} GB/s. {share}")
    print(f"The host's {ceilings['n_threads']} threads read {ceilings['read_gb_s']:.0f} GB/s.\n", *lines, sep="\n")


if __name__ == "__main__":
    main()
