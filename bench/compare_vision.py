#!/usr/bin/env python3
"""Times LFM2-VL's image encoder in tfx and in llama.cpp, in turns, on one 512 x 512 image.

    compare_vision.py --tfx build/release/bin/tfx --llama PATH/llama-mtmd-cli

The encoders have the published shapes and random weights. They feed the tests' tiny language model, so the connector's
last matrix is narrower than a real one. Needs `pip install gguf numpy pillow`.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
from pathlib import Path

import gguf
import numpy as np
from compare import cell
from PIL import Image

BACKBONE, BACKBONE_WIDTH = Path(__file__).parent.parent / "tests/data/vision/model", 40
SHAPES = {"LFM2-VL-450M": (12, 768, 3072, 12), "LFM2-VL-1.6B": (26, 1152, 4304, 16)}  # blocks, width, FFN, heads
CONNECTOR_WIDTH = 2560
RNG = np.random.default_rng(1)


def write_encoder(path: Path, shape: str, kind: gguf.GGMLQuantizationType) -> None:
    blocks, width, hidden, heads = SHAPES[shape]
    out = gguf.GGUFWriter(path, "clip")
    out.add_string("clip.projector_type", "lfm2")
    out.add_bool("clip.has_vision_encoder", True)
    out.add_bool("clip.use_gelu", True)
    sizes = {"block_count": blocks, "embedding_length": width, "feed_forward_length": hidden, "patch_size": 16}
    sizes |= {"attention.head_count": heads, "projector.scale_factor": 2, "image_size": 256}
    for key, size in (sizes | {"projection_dim": BACKBONE_WIDTH}).items():
        out.add_uint32(f"clip.vision.{key}", size)
    out.add_float32("clip.vision.attention.layer_norm_epsilon", 1e-6)
    for key in ("mean", "std"):
        out.add_array(f"clip.vision.image_{key}", [0.5] * 3)

    def floats(name: str, mean: float, *dims: int) -> None:
        out.add_tensor(name, mean + 0.02 * RNG.standard_normal(dims, dtype=np.float32))

    def norm(name: str, size: int) -> None:
        floats(f"{name}.weight", 1, size)
        floats(f"{name}.bias", 0, size)

    def linear(name: str, inputs: int, outputs: int) -> None:
        stored = kind if inputs % 32 == 0 else gguf.GGMLQuantizationType.F16  # as the converter falls back
        some = gguf.quantize(RNG.standard_normal((61, inputs), dtype=np.float32) / np.float32(inputs**0.5), stored)
        out.add_tensor(f"{name}.weight", some[RNG.integers(0, len(some), outputs)], raw_dtype=stored)
        floats(f"{name}.bias", 0, outputs)

    floats("v.patch_embd.weight", 0, width, 3, 16, 16)
    floats("v.patch_embd.bias", 0, width)
    floats("v.position_embd.weight", 0, 256, width)
    for block in range(blocks):
        for name in ("ln1", "ln2"):
            norm(f"v.blk.{block}.{name}", width)
        for name in ("q", "k", "v", "out"):
            linear(f"v.blk.{block}.attn_{name}", width, width)
        linear(f"v.blk.{block}.ffn_up", width, hidden)
        linear(f"v.blk.{block}.ffn_down", hidden, width)
    norm("v.post_ln", width)
    norm("mm.input_norm", 4 * width)
    linear("mm.1", 4 * width, CONNECTOR_WIDTH)
    linear("mm.2", CONNECTOR_WIDTH, BACKBONE_WIDTH)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


def milliseconds(command: list[str]) -> float:
    """As the engine reports them. tfx's include reading and resizing the image."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    return sum(map(float, re.findall(r"(?:encoded|encoding done) in (\d+) ms", result.stdout + result.stderr)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tfx", required=True)
    parser.add_argument("--llama", required=True, help="llama.cpp's llama-mtmd-cli, built for this machine")
    parser.add_argument("--threads", default="2")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="a pattern for the shapes to run")
    args = parser.parse_args()

    print("| Encoder | tfx, ms | llama.cpp, ms | Ratio |\n|---|---:|---:|---:|")
    with tempfile.TemporaryDirectory() as folder:
        model, encoder, image = (f"{folder}/{name}" for name in ("model.gguf", "mmproj.gguf", "image.png"))
        subprocess.run([args.tfx, "convert", "-m", BACKBONE, "-o", model], check=True, capture_output=True)
        Image.fromarray(RNG.integers(0, 256, (512, 512, 3), dtype=np.uint8)).save(image)
        flags = ["-m", model, "--mmproj", encoder, "--image", image, "-p", "x", "-n", "1", "-t", args.threads]
        for shape in filter(re.compile(args.only).search, SHAPES):
            for kind in (gguf.GGMLQuantizationType.F16, gguf.GGMLQuantizationType.Q8_0):
                write_encoder(Path(encoder), shape, kind)
                commands = [[args.tfx, "run", *flags]]
                commands += [[args.llama, *flags, "--no-warmup", "-fa", mode] for mode in ("on", "off")]
                rounds = [[milliseconds(command) for command in commands] for _ in range(args.rounds)]
                ours, *candidates = map(list, zip(*rounds, strict=True))
                theirs = min(candidates, key=statistics.median)
                ratio = statistics.median(theirs) / statistics.median(ours)
                print(f"| {shape} {kind.name} | {cell(ours)} | {cell(theirs)} | {ratio:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
