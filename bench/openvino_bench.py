#!/usr/bin/env python3
"""Times OpenVINO GenAI on a generated model, with llama-bench's flags and JSON.

It needs `pip install openvino-genai gguf`. OpenVINO wants a BPE tokenizer and a file type, so a copy of the model with
both is written beside it, once.
"""

import argparse
import json
import time
from pathlib import Path

import gguf
import numpy as np
import openvino as ov
import openvino_genai as genai

FILE_TYPES = {"Q4_K_M": 15, "Q4_0": 2, "Q8_0": 7, "F16": 1, "BF16": 32}


def add_tokenizer(writer: gguf.GGUFWriter, size: int) -> None:
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, printable), *(chr(256 + i) for i in range(256 - len(printable)))]
    tokens = ["<|a|>", "<|b|>", "<|c|>", *letters, "ab"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens + [f"zz{i}zz" for i in range(size - len(tokens))])
    writer.add_token_types([3] * 3 + [1] * (size - 3))
    writer.add_token_merges(["a b"])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    writer.add_pad_token_id(2)
    writer.add_chat_template("{{ messages[0]['content'] }}")


def with_tokenizer(source: Path) -> Path:
    target, partial = source.with_suffix(".ov.gguf"), source.with_suffix(".ov.partial")
    if target.exists():
        return target
    reader = gguf.GGUFReader(source)
    writer = gguf.GGUFWriter(partial, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith(("GGUF", "tokenizer", "general.architecture", "general.file_type")):
            writer.add_key_value(key, field.contents(), field.types[0])
    writer.add_file_type(FILE_TYPES[source.stem.rsplit("-", 1)[1]])
    add_tokenizer(writer, next(int(t.shape[1]) for t in reader.tensors if t.name == "token_embd.weight"))
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return partial.rename(target)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("-m", dest="model", type=Path, required=True, help="a file that compare.py has generated")
    parser.add_argument("-t", dest="threads", type=int, default=2)
    parser.add_argument("-p", dest="prompt", type=int, default=512)
    parser.add_argument("-n", dest="generated", type=int, default=32)
    parser.add_argument("-d", dest="depth", type=int, default=0)
    parser.add_argument("-r", dest="repetitions", type=int, default=1)
    parser.add_argument("-o", choices=["json"])
    parser.add_argument("--precision", help="of the arithmetic, such as f32; the default is bf16 where the CPU has it")
    args = parser.parse_args()

    settings = {"INFERENCE_NUM_THREADS": args.threads}
    if args.precision:
        settings["INFERENCE_PRECISION_HINT"] = args.precision
    pipeline = genai.LLMPipeline(str(with_tokenizer(args.model)), "CPU", **settings)
    random = np.random.default_rng(0)
    prefix = random.integers(300, 20000, args.depth)

    def seconds(prompt: int, generated: int) -> float:
        """The pipeline caches prefixes, so only the first call computes the tokens of the depth."""
        tokens = ov.Tensor(np.concatenate([prefix, random.integers(300, 20000, prompt)])[None])
        start = time.perf_counter()
        pipeline.generate(tokens, max_new_tokens=generated, ignore_eos=True)
        return time.perf_counter() - start

    seconds(1 if args.depth else args.prompt, 4)
    turns = range(args.repetitions)
    rows = [{"n_gen": 0, "samples_ts": [args.prompt / seconds(args.prompt, 1) for _ in turns]}]
    if args.generated > 0:
        rows += [{"n_gen": args.generated, "samples_ts": [args.generated / seconds(1, args.generated) for _ in turns]}]
    print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
