#!/usr/bin/env python3
"""Times the first token of an answer about an image, in tfx and in llama.cpp, in turns.

    compare_vision.py --tfx build/release/bin/tfx --llama PATH/llama-mtmd-cli \\
        --converter PATH/convert_hf_to_gguf.py IMAGE

It downloads the model, and both engines run the files that llama.cpp's converter makes of it. A time is that of the
whole process. Needs what that converter needs.
"""

import argparse
import sys
import tempfile
import time
from functools import partial

from huggingface_hub import snapshot_download
from turns import Entrant, race, run_program


def first_token(*command: object) -> tuple[float, str]:
    start = time.perf_counter()
    result = run_program(*command)
    return time.perf_counter() - start, result.stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image")
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--llama", required=True, help="llama.cpp's llama-mtmd-cli, built for this machine")
    parser.add_argument("--converter", required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-256M-Instruct")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()

    folder = snapshot_download(args.model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    entrants = []
    with tempfile.TemporaryDirectory() as scratch:
        for precision, kind in {"float": "f16", "8-bit": "q8_0"}.items():
            model, encoder = f"{scratch}/{kind}.gguf", f"{scratch}/mmproj-{kind}.gguf"
            for output in (["--outfile", model], ["--mmproj", "--outfile", encoder]):
                run_program(sys.executable, args.converter, folder, "--outtype", kind, *output)
            flags = ["-m", model, "--mmproj", encoder, "--image", args.image, "-p", "Describe this image."]
            flags += ["-n", 1, "--temp", 0, "-t", args.threads]
            theirs = [partial(first_token, args.llama, *flags, "--no-warmup", "-fa", mode) for mode in ("on", "off")]
            entrants.append(Entrant(precision, "tfx", [partial(first_token, args.tfx, "run", *flags)]))
            entrants.append(Entrant(precision, "llama.cpp", [*theirs]))
        race(entrants, args.rounds, "Token")


if __name__ == "__main__":
    main()
