#!/usr/bin/env python3
"""Checks tfx's CUDA build on the timed models, and times it against llama.cpp's.

The engines take turns on the same file. llama.cpp runs with each of its candidate flags, and each
test reports the best. Figures are medians over all repetitions.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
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
        "--device cuda --cpu-moe --hot-experts 0",  # A large GPU would have room for them all.
        f"-fa on -ncmoe 99 -lm none -b 4096 -ub 4096 -t {CPUS}",
    ),
]


KERNELS = ("measured", "experimental")
SEQUENCES = 16
LOGIT_BOUND = 0.1  # The CPU rounds the inputs of K-quants more coarsely than the GPU, in every one of these layers.

Samples = dict[tuple[str, str], list[float]]  # by phase, and by the settings that were swept


def run(command: list[str]) -> bool:
    print("$", *command)
    return subprocess.run(command).returncode == 0


def check_logits(args: argparse.Namespace, case: GpuCase, file: Path) -> bool:
    """Steps of 1, 16 and 400 rows take different kernels."""
    with tempfile.TemporaryDirectory() as folder:
        tokens, out = Path(folder) / "tokens", Path(folder) / "logits"

        def logits(count: int, *flags: str) -> np.ndarray | None:
            tokens.write_text(" ".join(str(i * i % 1000) for i in range(count)))
            made = run([args.tfx, "logits", "-m", str(file), "--tokens", str(tokens), "-o", str(out), *flags])
            return np.fromfile(out, np.float32).reshape(count, -1) if made else None

        expected, right = logits(400, "--device", "cpu"), True
        for kernels, rows in (*((kernels, rows) for kernels in KERNELS for rows in (1, 16)), (KERNELS[0], 400)):
            count = max(rows, 32)
            actual = logits(count, *case.tfx_flags.split(), "--gpu-kernels", kernels, "-b", str(rows))
            error = np.inf
            if actual is not None and expected is not None:
                wanted = expected[:count]
                error = np.max(np.linalg.norm(actual - wanted, axis=1) / np.linalg.norm(wanted, axis=1))
            print(f"{case.model}, {kernels} kernels, steps of {rows}: {error:.1e} from the CPU's logits")
            right &= bool(error < LOGIT_BOUND)
        return right


def show_answers(args: argparse.Namespace) -> bool:
    if not args.real:
        sys.exit("give --real MODEL, for a real model's answer")
    ask = [args.tfx, "run", "-m", args.real, "-p", "The capital of France is", "-n", "24", "--temp", "0"]
    devices = [["--device", "cpu"], *(["--device", "cuda", "--gpu-kernels", kernels] for kernels in KERNELS)]
    return all([run([*ask, *flags]) for flags in devices])


def show_kernel_times(args: argparse.Namespace, case: GpuCase, file: Path) -> bool:
    """Nsight Systems times each launch. Without it, tfx times each operation, and waits for the GPU after each."""
    right = True
    for kernels in KERNELS:
        bench = [args.tfx, "bench", "-m", str(file), "-p", "0", "-n", "32", "-r", "1", *case.tfx_flags.split()]
        bench += ["--gpu-kernels", kernels]
        with tempfile.TemporaryDirectory() as folder:
            nsys = ["nsys", "profile", "-t", "cuda", "--cuda-graph-trace=node", "--stats=true", "-o", f"{folder}/trace"]
            right &= run([*nsys, *bench] if shutil.which("nsys") and not args.tiny else [*bench, "--profile"])
    return right


def measure(command: list[str], flags: str, samples: Samples) -> None:
    """Adds to the samples. A run that fails adds none."""
    for row in run_json([*command, *flags.split()]):
        settings = f"-t {row['n_threads']} -ub {row.get('n_ubatch', row['n_batch'])}"
        samples["decode" if row["n_gen"] else "prefill", settings] += row["samples_ts"]
        print(Path(command[0]).name, settings, [round(rate, 1) for rate in row["samples_ts"]], file=sys.stderr)


def best(samples: Samples, phase: str) -> list[float]:
    return max((rates for (own, _), rates in samples.items() if own == phase), key=statistics.median, default=[])


def race(args: argparse.Namespace, case: GpuCase, file: Path) -> bool:
    """Prints the case's rows of the table."""
    generated, whole = 8 if args.tiny else 128, "--cpu-moe" not in case.tfx_flags
    common = ["-m", str(file), "-n", str(generated), "-r", "2", "-o", "json"]
    samples: dict[str, Samples] = defaultdict(lambda: defaultdict(list))
    for _ in range(args.rounds):
        for kernels in KERNELS:
            ours, flags = [args.tfx, "bench", *common], f"{case.tfx_flags} --gpu-kernels {kernels}"
            measure(ours, f"{flags} -p {case.prompt if kernels == KERNELS[0] else 0}", samples[kernels])
            if whole:
                measure(ours, f"{flags} -p 0 --parallel {SEQUENCES}", samples[f"{kernels} together"])
        if args.llama:
            measure([args.llama, *common], f"{case.llama_flags} -p {case.prompt}", samples["peer"])

    ceilings = run_json([args.tfx, "bench", "--ceilings", "--device", "cuda", "-o", "json"]) if whole else []
    print("\n| Model | Kernels | Test | tfx | llama.cpp | Ratio |\n|---|---|---|---:|---:|---:|")
    remarks, complete = [], True
    for kernels, phase in ((KERNELS[0], PHASES[0]), *((kernels, "decode") for kernels in KERNELS)):
        rates, peer = best(samples[kernels], phase), best(samples["peer"], phase)
        complete &= bool(rates and (peer or not args.llama))
        if not rates:
            continue
        rate, together = statistics.median(rates), best(samples[f"{kernels} together"], phase)
        test = f"prefill {case.prompt}" if phase == "prefill" else f"decode {generated}"
        against = f"{cell(peer)} | {rate / statistics.median(peer):.2f}×" if peer else " | "
        print(f"| {case.model}, {case.placement} | {kernels} | {test} | {cell(rates)} | {against} |")
        if together and ceilings:
            read, most = bytes_and_products(file, case.model)[0] * rate / 1e9, ceilings[0]["gpu_read_gb_s"]
            remarks.append(
                f"The {kernels} kernels decode at {read:.0f} GB/s, {read / most:.0%} of the {most:.0f} that "
                f"{ceilings[0]['gpu_info']} reads. A step of {SEQUENCES} sequences takes "
                f"{SEQUENCES * rate / statistics.median(together):.2f} times one."
            )
    print("", *remarks, sep="\n")
    return complete


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tfx", default="build/cuda/bin/tfx")
    parser.add_argument("--llama", help="llama.cpp's llama-bench, built with CUDA")
    parser.add_argument("--real", help="a model with real weights, whose answer is shown")
    parser.add_argument("--models", type=Path, default=Path("build/models"), help="where the generated models are kept")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--tiny", action="store_true", help="use tiny models, for a dry run")
    parser.add_argument("--only", choices=("generate", "logits", "answer", "speed", "kernels"), default="speed")
    args = parser.parse_args()

    if args.only == "answer":
        sys.exit(not show_answers(args))
    cases = CASES
    if args.tiny:
        shapes = ("llama-tiny", "qwen3moe-tiny")
        cases = [replace(c, model=Case(s, "Q4_K_M"), prompt=300) for c, s in zip(CASES, shapes, strict=True)]
    with ThreadPoolExecutor() as pool:
        files = list(pool.map(lambda case: generate(case.model, args.models), cases))
    if work := {"logits": check_logits, "speed": race, "kernels": show_kernel_times}.get(args.only):
        sys.exit(not all([work(args, case, file) for case, file in zip(cases, files, strict=True)]))


if __name__ == "__main__":
    main()
