#!/usr/bin/env python3
"""Times tfx against llama.cpp, ik_llama.cpp and OpenVINO GenAI, prints the tables and draws the chart.

The engines take turns on the same file with the same number of threads. In the first round a peer runs with each of
its candidate flags; later rounds use the best for each test. Figures are medians. Missing models are generated, which
needs `pip install gguf numpy`.

    compare.py --tfx build/release/bin/tfx --llama PATH/llama-bench --ik PATH/llama-bench --openvino --models DIR
"""

import argparse
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import engines
from chart import draw_chart
from engines import GENERATED, PROMPT, Engine, Rates, run_json

DEPTH = 4096
PHASES = ("prefill", "decode")

Samples = dict[str, dict[str, list[float]]]  # tokens/s by engine and phase


@dataclass(frozen=True)
class Case:
    shape: str
    mix: str
    depth: int = 0
    fast_math: bool = False  # tfx's prefill is also timed with --fast-math.

    def __str__(self) -> str:
        return f"{self.shape} {self.mix}" + (f" at depth {self.depth}" if self.depth else "")


SMALL, BATCHED = Case("qwen3-0.6b", "Q4_K_M", fast_math=True), Case("llama-3.2-1b", "Q4_K_M", fast_math=True)
SUITES = {
    "headline": [
        BATCHED,
        SMALL,
        Case("lfm2-1.2b", "Q4_K_M"),
        Case("qwen3-30b-a3b-12l", "Q4_K_M"),
        Case("llama-3.2-1b", "Q8_0"),
        Case("qwen3-0.6b", "Q8_0"),
        Case("qwen3-0.6b", "BF16", fast_math=True),
        Case("qwen3-0.6b", "Q4_K_M", DEPTH, fast_math=True),
    ],
    "families": [
        *(Case(shape, "Q4_K_M") for shape in ("qwen3.5-9b-8l", "qwen3.5-35b-a3b-8l", "granite-4.0-h-micro-20l")),
        *(Case(shape, "Q4_K_M") for shape in ("gemma-4-e2b-15l", "gemma-4-26b-a4b-6l")),
        Case("gpt-oss-20b-6l", "MXFP4"),
    ],
    "low-bit": [Case("qwen3-0.6b", mix) for mix in ("IQ2_XS", "IQ3_S", "NVFP4")],
    "other-families": [Case(shape, "Q4_K_M") for shape in ("deepseek2-6l", "qwen3-next-4l")],
    "other-formats": [
        *(Case("qwen3-0.6b", mix) for mix in ("Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q5_K", "Q6_K")),
        *(Case("qwen3-0.6b", mix) for mix in ("IQ4_NL", "IQ4_XS", "MXFP4", "F16", "F32")),
    ],
}
FAST = "tfx --fast-math"


def race(racers: list[Engine], model: Path, case: Case, rounds: int) -> tuple[Samples, dict[str, float]]:
    """Each engine's samples at its best flags, and the highest ceilings seen meanwhile. tfx comes first."""
    ceilings = {"int8_gmac_s": 0.0, "read_gb_s": 0.0}
    samples: dict[tuple[str, str, str], list[float]] = defaultdict(list)

    def best_flags(engine: Engine, phase: str) -> str:
        return max(engine.candidates, key=lambda flags: statistics.median(samples[engine.name, phase, flags] or [0]))

    def winning_flags(engine: Engine) -> set[str]:
        best = {phase: best_flags(engine, phase) for phase in PHASES}
        return {flags for phase, flags in best.items() if samples[engine.name, phase, flags]}

    for turn in range(rounds):
        for engine in racers:
            if engine in racers[:2]:  # The ceilings are measured just before and just after tfx.
                now = run_json([*racers[0].command, "--ceilings", "-o", "json"])[0]
                ceilings = {name: max(highest, now[name]) for name, highest in ceilings.items()}
            for flags in engine.candidates if turn == 0 else winning_flags(engine):
                rates = engine.measure(model, case.depth, flags)
                print(case, engine.name, flags, {key: round(rate, 1) for key, rate in rates.items()}, file=sys.stderr)
                for phase, rate in rates.items():
                    samples[engine.name, phase, flags].append(rate)
    print(case, ceilings, file=sys.stderr)
    return {e.name: {phase: samples[e.name, phase, best_flags(e, phase)] for phase in PHASES} for e in racers}, ceilings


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
    # In a prompt, the last layers run on one row if they share their keys.
    full_layers = keys["block_count"] - keys.get("attention.shared_kv_layers", 0)
    products = read = 0.0
    for tensor in reader.tensors:
        used = keys["expert_used_count"] / keys["expert_count"] if "_exps" in tensor.name else 1
        if tensor.name.startswith("blk.") and int(tensor.name.split(".")[1]) < full_layers:
            products += tensor.n_elements * used
        looked_up = tensor.name.endswith("token_embd.weight") and not (tied and tensor.name == "token_embd.weight")
        read += 0 if looked_up else tensor.n_bytes * used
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


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*names: str) -> None:
    """The first two columns are text, and the others numbers."""
    print_row(*names)
    print(f"|---|---|{'---:|' * (len(names) - 2)}")


def compare_with_peers(tfx: Engine, peers: list[Engine], models: dict[Case, Path], rounds: int) -> dict[Case, Samples]:
    print_header("Model", "Test", "tfx", "Of ceiling", *(peer.name for peer in peers), "Over the fastest")
    results = {}
    for case, model in models.items():
        ours = [tfx, replace(tfx, name=FAST, candidates=("--fast-math",))] if case.fast_math else [tfx]
        samples, ceilings = race(ours + peers, model, case, rounds)
        if not samples[tfx.name]["prefill"]:
            sys.exit(f"tfx could not time {model}")
        limits = ceiling_rates(model, case, ceilings)
        for name, phase in [(tfx.name, "prefill"), (FAST, "prefill"), (tfx.name, "decode")]:
            if not (own := samples.get(name, {}).get(phase)):
                continue
            theirs = [samples[peer.name][phase] for peer in peers]
            rate, fastest = statistics.median(own), max(statistics.median(rates or [0]) for rates in theirs)
            test = f"{phase}, `--fast-math`" if name == FAST else phase
            ratio = f"{rate / fastest:.2f}×" if fastest else ""
            print_row(str(case), test, cell(own), f"{rate / limits[phase]:.0%}", *map(cell, theirs), ratio)
        results[case] = samples
    return results


def compare_with_itself(tfx: Engine, folder: Path, rounds: int) -> None:
    """Times what a batch of sequences and a quantised cache gain."""
    decode, prefill = f"-p 0 -n {GENERATED}", f"-p {PROMPT} -n 0"
    eight, deep = f"{decode} --parallel 8", f"{decode} -d {DEPTH}"
    comparisons = [
        (BATCHED, "eight sequences, against one", eight, decode),
        (BATCHED, "eight sequences, against prefill", eight, prefill),
        (SMALL, f"decode at depth {DEPTH} with a Q8_0 cache, against F16", f"{deep} --cache-type q8_0", deep),
    ]
    samples: dict[tuple[Case, str], list[float]] = {(case, run): [] for case, _, *runs in comparisons for run in runs}
    for _ in range(rounds):
        for (case, flags), rates in samples.items():
            rates += tfx.rows(generate(case, folder), flags)[0]["samples_ts"]
    print_header("Model", "Test", "Tokens/s", "Against", "Ratio")
    for case, test, flags, base_flags in comparisons:
        rates, base = samples[case, flags], samples[case, base_flags]
        print_row(
            str(case), test, cell(rates), cell(base), f"{statistics.median(rates) / statistics.median(base):.2f}×"
        )


def chart_of(results: dict[Case, Samples]) -> str:
    bars: dict[str, dict[str, dict[str, float]]] = {phase: {} for phase in PHASES}
    for case, samples in results.items():
        for phase in PHASES:
            rates = {name: statistics.median(by_phase[phase]) for name, by_phase in samples.items() if by_phase[phase]}
            bars[phase][str(case)] = {name: rate for name, rate in rates.items() if name != FAST}
    return draw_chart(bars)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--llama", required=True, help="llama.cpp's llama-bench, built for this machine")
    parser.add_argument("--ik", help="ik_llama.cpp's llama-bench, built for this machine")
    parser.add_argument("--openvino", action="store_true", help="needs `pip install openvino-genai`")
    parser.add_argument("--models", type=Path, required=True, help="where the generated models are kept")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=["headline"])
    parser.add_argument("--only", default="", help="a pattern for the cases to run against the peers")
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    args = parser.parse_args()

    tfx, peers = engines.tfx(args.tfx, args.threads), [engines.llama_cpp(args.llama, args.threads)]
    peers += [engines.ik_llama_cpp(args.ik, args.threads)] if args.ik else []
    peers += [engines.openvino(args.threads)] if args.openvino else []
    cases = [case for suite in args.suites for case in SUITES[suite] if re.search(args.only, str(case))]
    if not cases:
        parser.error(f"no case of these suites matches '{args.only}'")

    results = compare_with_peers(tfx, peers, {case: generate(case, args.models) for case in cases}, args.rounds)
    if args.chart:
        args.chart.write_text(chart_of(results))
    if "headline" in args.suites and not args.only:
        print()
        compare_with_itself(tfx, args.models, args.rounds)


if __name__ == "__main__":
    main()
