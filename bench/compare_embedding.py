#!/usr/bin/env python3
"""Times the embedding of 1,000 texts of mixed lengths in tfx, ONNX Runtime, OpenVINO and llama.cpp, in turns.

    compare_embedding.py --tfx build/release/bin/tfx --llama PATH/llama-embedding

The model is all-MiniLM-L6-v2, which this downloads. Times include tokenising, and leave out loading. Needs
`pip install huggingface_hub numpy onnxruntime openvino tokenizers`.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import openvino
from huggingface_hub import hf_hub_download, snapshot_download
from tokenizers import Tokenizer
from turns import Entrant, race, run_program, sum_of

MODEL, EXPORTED = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
WORDS = Path("/usr/share/common-licenses/GPL-3")
BATCHES = (1, 8, 32)
Network = Callable[[dict[str, np.ndarray]], Any]  # from a batch of inputs to its last hidden states


def make_texts() -> list[str]:
    """They have 4 to 180 words, evenly spread over the logarithm."""
    words, chance = WORDS.read_text().split(), random.Random(1)
    spans = [(chance.randrange(len(words) - 180), round(4 * 45 ** chance.random())) for _ in range(1000)]
    return [" ".join(words[start : start + count]) for start, count in spans]


def onnx_runtime(file: str, threads: int) -> Network:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(file, options)
    return lambda inputs: session.run(None, inputs)[0]


def open_vino(file: str, threads: int, precision: str) -> Network:
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": precision}
    model = openvino.Core().compile_model(file, "CPU", settings)
    return lambda inputs: model(inputs)[0]


class Task:
    def __init__(self, folder: Path, threads: int) -> None:
        self.texts, self.threads = make_texts(), threads
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.exact = self.embed(onnx_runtime(hf_hub_download(EXPORTED, "onnx/model.onnx"), threads), 8)

    def embed(self, network: Network, batch: int) -> np.ndarray:
        """Sorts the texts by length, as sentence-transformers does, so that a batch has little padding."""
        encoded = [one.ids for one in self.tokenizer.encode_batch(self.texts)]
        order = sorted(range(len(encoded)), key=lambda i: len(encoded[i]))
        sums: dict[int, np.ndarray] = {}
        for first in range(0, len(order), batch):
            members = order[first : first + batch]
            ids = np.array([encoded[i] + [0] * (len(encoded[members[-1]]) - len(encoded[i])) for i in members])
            mask = (ids > 0).astype(np.int64)
            hidden = network({"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            sums.update(zip(members, (mask[:, None].astype(np.float32) @ hidden)[:, 0], strict=True))
        vectors = np.array([sums[i] for i in range(len(order))])
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    def error(self, vectors: Any) -> str:
        return f"{np.linalg.norm(np.asarray(vectors) - self.exact, axis=1).mean():.1e}"

    def time_network(self, network: Network, batch: int) -> tuple[float, str]:
        start = time.perf_counter()
        vectors = self.embed(network, batch)
        return time.perf_counter() - start, self.error(vectors)

    def time_tfx(self, *command: object) -> tuple[float, str]:
        result = run_program(*command, "-t", self.threads, "-f", "-", stdin="\n".join(self.texts))
        vectors = [json.loads(line)["embedding"] for line in result.stdout.splitlines()]
        return sum_of(r"tokens in ([\d.]+) s", result.stderr), self.error(vectors)

    def time_llama(self, *command: object) -> tuple[float, str]:
        """Its log may lose its last lines, so this takes a run with one text from a run with all."""
        flags = ["-t", self.threads, "-f", "/dev/stdin", "--no-escape", "--embd-output-format", "array"]
        seconds = []
        for texts in (self.texts[:1], self.texts):
            start = time.perf_counter()
            result = run_program(*command, *flags, stdin="\n".join(texts))
            seconds.append(time.perf_counter() - start)
        return seconds[1] - seconds[0], self.error(json.loads(result.stdout))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--llama", required=True, help="llama.cpp's llama-embedding, built for this machine")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()

    folder = Path(snapshot_download(MODEL, allow_patterns=["*.json", "*.safetensors"]))
    floats, bytes_ = (hf_hub_download(EXPORTED, f"onnx/{name}.onnx") for name in ("model", "model_quantized"))
    task = Task(folder, args.threads)

    def ours(precision: str, *flags: str) -> Entrant:
        run = partial(task.time_tfx, args.tfx, "embed", "-m", folder, *flags)
        return Entrant(precision, " ".join(["tfx", *flags]), [run])

    def graph(precision: str, engine: str, network: Network) -> Entrant:
        return Entrant(precision, engine, [partial(task.time_network, network, batch) for batch in BATCHES])

    with tempfile.TemporaryDirectory() as scratch:

        def llama(precision: str, quant: str) -> Entrant:
            run_program(args.tfx, "convert", "-m", folder, "--quant", quant, "-o", file := f"{scratch}/{quant}.gguf")
            command = [args.llama, "-m", file, "-b", 256, "-ub", 256, "-fa"]
            return Entrant(precision, "llama.cpp", [partial(task.time_llama, *command, mode) for mode in ("on", "off")])

        entrants = [
            ours("float"),
            graph("float", "ONNX Runtime", onnx_runtime(floats, args.threads)),
            graph("float", "OpenVINO", open_vino(floats, args.threads, "f32")),
            llama("float", "F16"),
            ours("BF16", "--quant", "BF16", "--fast-math"),
            graph("BF16", "OpenVINO", open_vino(floats, args.threads, "bf16")),
            ours("8-bit", "--quant", "Q8_0"),
            graph("8-bit", "ONNX Runtime", onnx_runtime(bytes_, args.threads)),
            graph("8-bit", "OpenVINO", open_vino(bytes_, args.threads, "f32")),
            llama("8-bit", "Q8_0"),
        ]
        race(entrants, args.rounds, "Mean error")


if __name__ == "__main__":
    main()
