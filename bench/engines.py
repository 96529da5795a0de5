"""How each engine is told to time a prefill and a decode, and the flags among which its best are."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROMPT, GENERATED = 512, 32  # tokens

Rates = dict[str, float]  # tokens/s by phase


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
    """A program that takes llama-bench's flags, and prints its JSON."""

    name: str
    command: tuple[str, ...]
    candidates: tuple[str, ...] = ("",)

    def rows(self, model: Path, flags: str) -> list[dict[str, Any]]:
        return run_json([*self.command, "-m", str(model), "-r", "1", "-o", "json", *flags.split()])

    def measure(self, model: Path, depth: int, flags: str) -> Rates:
        """At a depth, only the prefill is timed."""
        rows = self.rows(model, f"{flags} -p {PROMPT} -n {0 if depth else GENERATED} -d {depth}")
        return {"decode" if row["n_gen"] else "prefill": row["samples_ts"][0] for row in rows}


class IkEngine(Engine):
    def measure(self, model: Path, depth: int, flags: str) -> Rates:
        if depth == 0:
            # Its own warm-up is a single token, so a short prefill comes first.
            rows = self.rows(model, f"{flags} -p 64,{PROMPT} -n {GENERATED}")
            return {"decode" if row["n_gen"] else "prefill": row["samples_ts"][0] for row in rows}
        # It has no -d, so a prefill at depth is the difference of two from the start.
        rows = self.rows(model, f"{flags} -p {depth},{depth + PROMPT} -n 0")
        seconds = [row["n_prompt"] / row["samples_ts"][0] for row in rows]
        return {"prefill": PROMPT / (seconds[1] - seconds[0])} if seconds and seconds[1] > seconds[0] else {}


def tfx(program: str, threads: int) -> Engine:
    return Engine("tfx", (program, "bench", "--device", "cpu", "-t", str(threads)))


def llama_cpp(program: str, threads: int) -> Engine:
    return Engine("llama.cpp", (program, "-fa", "on", "-t", str(threads)), ("--repack 1", "--repack 0"))


def ik_llama_cpp(program: str, threads: int) -> Engine:
    return IkEngine("ik_llama.cpp", (program, "-t", str(threads)), ("-rtr 1", "-rtr 0"))


def openvino(threads: int) -> Engine:
    command = (sys.executable, str(Path(__file__).with_name("openvino_bench.py")), "-t", str(threads))
    return Engine("OpenVINO", command, ("", "--precision f32"))
