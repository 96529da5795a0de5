#!/usr/bin/env python3
"""Times tfx against llama.cpp and ik_llama.cpp, prints the table and draws the chart.

The engines take turns on the same file with the same number of threads. In the first round a peer runs with each of
its candidate flags; later rounds use the best for each test. Figures are medians. Missing models are generated, which
needs `pip install gguf numpy`.

    compare.py --tfx build/release/bin/tfx --llama PATH/llama-bench --ik PATH/llama-bench --models DIR
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chart import draw_chart

PROMPT, GENERATED, DEPTH = 512, 64, 4096
PHASES = ("prefill", "decode")
OTHER_FORMATS = [
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "Q2_K",
    "Q3_K",
    "Q5_K",
    "Q6_K",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
    "IQ2_XS",
    "IQ3_S",
    "NVFP4",
    "F16",
    "BF16",
    "F32",
]

Rates = dict[str, float]  # tokens/s by phase


@dataclass(frozen=True)
class Case:
    shape: str
    mix: str
    depth: int = 0

    def __str__(self) -> str:
        return f"{self.shape} {self.mix}" + (f" at depth {self.depth}" if self.depth else "")


HEADLINE = [
    *(Case("llama-3.2-1b", mix) for mix in ("Q4_K_M", "Q4_0", "Q8_0")),
    *(Case(shape, "Q4_K_M") for shape in ("qwen3-0.6b", "lfm2-1.2b", "qwen3-30b-a3b-12l")),
    *(Case(shape, "Q4_K_M") for shape in ("deepseek2-6l", "qwen3-next-4l")),
    Case("qwen3-0.6b", "Q4_K_M", DEPTH),
]
CASES = HEADLINE + [Case("qwen3-0.6b", mix) for mix in OTHER_FORMATS]


def run_json(command: list[str]) -> list[dict[str, Any]]:
    """No rows if the engine cannot run the model."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    start = re.search(r"^\[$", result.stdout, re.MULTILINE)
    if result.returncode != 0 or start is None:
        return []
    # ik_llama.cpp writes its log between the rows.
    lines = result.stdout[start.start() :].splitlines()
    return list(json.loads("\n".join(line for line in lines if re.match(r'\s*([\[\]{}",]|[\d.]+,?$)', line))))


@dataclass(frozen=True)
class Engine:
    name: str
    command: tuple[str, ...]

    def candidates(self, case: Case) -> list[str]:
        if self.name == "llama.cpp":
            return ["-fa on", "-fa off"] if case in HEADLINE else ["-fa on"]
        if self.name == "ik_llama.cpp":
            return ["-rtr 1", "-rtr 1 -ctk q8_0 -ctv q8_0"] if case.depth else ["-rtr 1", "-rtr 0"]
        return [""]

    def measure(self, model: Path, case: Case, flags: str, threads: int) -> Rates:
        command = [*self.command, "-m", str(model), "-t", str(threads), "-r", "1", "-o", "json", *flags.split()]
        if self.name == "ik_llama.cpp" and case.depth:
            # It has no -d, so a prefill at depth is the difference of two from the start.
            tests = ["-p", f"{case.depth},{case.depth + PROMPT}", "-n", "0", "-gp", f"{case.depth},{GENERATED}"]
            rates = [row["samples_ts"][0] for row in run_json(command + tests)]
            if not rates:
                return {}
            return {"prefill": PROMPT / ((case.depth + PROMPT) / rates[1] - case.depth / rates[0]), "decode": rates[2]}
        tests = ["-p", str(PROMPT), "-n", str(GENERATED)] + (["-d", str(case.depth)] if case.depth else [])
        if self.name == "ik_llama.cpp":
            tests[1] = f"64,{PROMPT}"  # Its own warm-up is a single token.
        rows = run_json(command + tests)
        return {"decode" if row["n_gen"] else "prefill": row["samples_ts"][0] for row in rows}


def race(
    engines: list[Engine], model: Path, case: Case, threads: int, rounds: int
) -> tuple[dict[str, dict[str, list[float]]], dict[str, float]]:
    """Samples by engine and phase, each at that engine's best flags, and the highest ceilings seen meanwhile."""
    ceilings = {"int8_gmac_s": 0.0, "read_gb_s": 0.0}
    samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)

    def best_flags(engine: Engine, phase: str) -> str:
        return max(
            engine.candidates(case), key=lambda flags: statistics.median(samples[engine.name, phase, flags] or [0])
        )

    for turn in range(rounds):
        for engine in engines:
            now = run_json([*engines[0].command, "--ceilings", "-t", str(threads), "-o", "json"])[0]
            ceilings = {name: max(highest, now[name]) for name, highest in ceilings.items()}
            for flags in engine.candidates(case) if turn == 0 else {best_flags(engine, phase) for phase in PHASES}:
                rates = engine.measure(model, case, flags, threads)
                print(
                    case, engine.name, flags, {phase: round(rate, 1) for phase, rate in rates.items()}, file=sys.stderr
                )
                for phase, rate in rates.items():
                    samples[engine.name, phase, flags].append(rate)
    best = {e.name: {phase: samples[e.name, phase, best_flags(e, phase)] for phase in PHASES} for e in engines}
    return best, ceilings


def generate(case: Case, folder: Path) -> Path:
    """The model's file, which is made if it is missing."""
    model = folder / f"{case.shape}-{case.mix}.gguf"
    if not model.exists():
        folder.mkdir(parents=True, exist_ok=True)
        generator, partial = Path(__file__).with_name("make_bench_model.py"), model.with_suffix(".partial")
        subprocess.run([sys.executable, generator, case.shape, case.mix, partial], check=True)
        partial.rename(model)
    return model


def bytes_and_products(model: Path, case: Case) -> tuple[float, float]:
    """What a token has to read of the weights and the cache, and its multiply-adds."""
    import gguf

    reader = gguf.GGUFReader(model)
    keys = {name.split(".", 1)[1]: field.contents() for name, field in reader.fields.items() if "tokenizer" not in name}
    tied = all(tensor.name != "output.weight" for tensor in reader.tensors)
    products = read = 0.0
    for tensor in reader.tensors:
        used = keys["expert_used_count"] / keys["expert_count"] if "_exps" in tensor.name else 1
        products += tensor.n_elements * used * tensor.name.startswith("blk.")
        read += tensor.n_bytes * used * (tied or tensor.name != "token_embd.weight")
    if case.depth:
        cached = case.depth * keys["block_count"] * 2 * keys["attention.key_length"]
        read += cached * keys["attention.head_count_kv"] * 2
        products += cached * keys["attention.head_count"] * 57 / 16  # Float products against 4-bit ones, on AVX2.
    return read, products


def ceiling_rates(model: Path, case: Case, ceilings: dict[str, float]) -> Rates:
    """What the machine's two ceilings allow."""
    read, products = bytes_and_products(model, case)
    return {"prefill": ceilings["int8_gmac_s"] * 1e9 / products, "decode": ceilings["read_gb_s"] * 1e9 / read}


def cell(samples: list[float]) -> str:
    if not samples:
        return "cannot run it"
    middle = statistics.median(samples)
    return f"{middle:.1f}" + (f" ±{50 * (max(samples) - min(samples)) / middle:.0f}%" if len(samples) > 1 else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--llama", required=True, help="llama.cpp's llama-bench, built for this machine")
    parser.add_argument("--ik", help="ik_llama.cpp's llama-bench, built for this machine")
    parser.add_argument("--models", type=Path, required=True, help="where the generated models are kept")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the cases to run")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()

    engines = [Engine("tfx", (args.tfx, "bench", "--device", "cpu")), Engine("llama.cpp", (args.llama,))]
    engines += [Engine("ik_llama.cpp", (args.ik,))] if args.ik else []
    models = {case: generate(case, args.models) for case in CASES if re.search(args.only, str(case))}

    peers = [engine.name for engine in engines[1:]]
    columns = ["Model", "Test", "tfx", "Of ceiling", *(name for peer in peers for name in (peer, "Ratio"))]
    print(f"| {' | '.join(columns)} |\n|---|---|{'---:|' * (len(columns) - 2)}", flush=True)
    bars: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for case, model in models.items():
        samples, ceilings = race(engines, model, case, args.threads, args.rounds)
        print(case, ceilings, file=sys.stderr)
        limits = ceiling_rates(model, case, ceilings)
        for phase in PHASES:
            rates = {name: statistics.median(by_phase[phase]) for name, by_phase in samples.items() if by_phase[phase]}
            row = [str(case), phase, cell(samples["tfx"][phase]), f"{rates['tfx'] / limits[phase]:.0%}"]
            for peer in peers:
                row += [cell(samples[peer][phase]), f"{rates['tfx'] / rates[peer]:.2f}×" if peer in rates else ""]
            print(f"| {' | '.join(row)} |", flush=True)
            if case in HEADLINE:
                bars[phase][str(case)] = rates
    if args.chart:
        args.chart.write_text(draw_chart(bars, baseline="llama.cpp"))


if __name__ == "__main__":
    main()
