#!/usr/bin/env python3
"""Times the encoders of LFM2-VL and LFM2-Audio in tfx and in llama.cpp, in turns, on a 512 x 512 image and on noise.

    compare_encoders.py --tfx build/release/bin/tfx --llama PATH/llama-mtmd-cli

The encoders have the published shapes and random weights. They feed the tests' tiny language model, so their last
matrix is narrower than a real one. Needs `pip install gguf numpy pillow`.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import wave
from collections.abc import Callable
from pathlib import Path

import numpy as np
from compare import cell
from PIL import Image
from random_encoders import RNG, Encoder, Kind, write_conformer, write_siglip

BACKBONE, BACKBONE_WIDTH = Path(__file__).parent.parent / "tests/data/vision/model", 40
# How to write each encoder, and the seconds of sound that it gets; none for an image.
CASES: dict[str, tuple[Callable[[Encoder], None], int | None]] = {
    "LFM2-VL-450M": (lambda file: write_siglip(file, blocks=12, width=768, hidden=3072, heads=12), None),
    "LFM2-VL-1.6B": (lambda file: write_siglip(file, blocks=26, width=1152, hidden=4304, heads=16), None),
    "LFM2-Audio, 5 s,": (write_conformer, 5),
    "LFM2-Audio, 30 s,": (write_conformer, 30),
}


def write_input(folder: str, seconds: int | None) -> list[str]:
    """Returns the flags that name it."""
    if seconds is None:
        Image.fromarray(RNG.integers(0, 256, (512, 512, 3), dtype=np.uint8)).save(f"{folder}/image.png")
        return ["--image", f"{folder}/image.png"]
    with wave.open(f"{folder}/sound.wav", "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(RNG.integers(-9999, 9999, 16000 * seconds, dtype=np.int16).tobytes())
    return ["--audio", f"{folder}/sound.wav"]


def milliseconds(command: list[str]) -> float:
    """As the engine reports them. Only tfx's include reading the file, and resizing it or making its spectrogram."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    return sum(map(float, re.findall(r"(?:encoded|encoding done) in (\d+) ms", result.stdout + result.stderr)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--llama", required=True, help="llama.cpp's llama-mtmd-cli, built for this machine")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the rows to run")
    args = parser.parse_args()

    print("| Encoder | tfx, ms | llama.cpp, ms | Ratio |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        model, encoder = f"{folder}/model.gguf", f"{folder}/mmproj.gguf"
        subprocess.run([args.tfx, "convert", "-m", BACKBONE, "-o", model], check=True, capture_output=True)
        for name, (write, seconds) in CASES.items():
            flags = ["-m", model, "--mmproj", encoder, *write_input(folder, seconds), "-p", "x", "-n", "1"]
            flags += ["-t", args.threads]
            for kind in (Kind.F16, Kind.Q8_0):
                if not re.search(args.only, f"{name} {kind.name}"):
                    continue
                write(Encoder(Path(encoder), kind, BACKBONE_WIDTH))
                commands = [[args.tfx, "run", *flags]]
                commands += [[args.llama, *flags, "--no-warmup", "-fa", mode] for mode in ("on", "off")]
                rounds = [[milliseconds(command) for command in commands] for _ in range(args.rounds)]
                ours, *candidates = map(list, zip(*rounds, strict=True))
                theirs = min(candidates, key=statistics.median)
                ratio = statistics.median(theirs) / statistics.median(ours)
                print(f"| {name} {kind.name} | {cell(ours)} | {cell(theirs)} | {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
