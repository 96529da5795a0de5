"""Writes mmproj files of the published shapes, with random weights."""

from pathlib import Path
from typing import TypeAlias

import gguf
import numpy as np

Kind: TypeAlias = gguf.GGMLQuantizationType
RNG = np.random.default_rng(1)


class Encoder:
    """A file of matrices in `kind`, for a language model of `backbone_width`."""

    def __init__(self, path: Path, kind: Kind, backbone_width: int) -> None:
        self.out, self.kind, self.backbone_width = gguf.GGUFWriter(path, "clip"), kind, backbone_width

    def describe(self, projector: str, medium: str, epsilon: float, sizes: dict[str, int]) -> None:
        self.out.add_string("clip.projector_type", projector)
        self.out.add_bool(f"clip.has_{medium}_encoder", True)
        self.out.add_float32(f"clip.{medium}.attention.layer_norm_epsilon", epsilon)
        for key, size in (sizes | {"projection_dim": self.backbone_width}).items():
            self.out.add_uint32(f"clip.{medium}.{key}", size)

    def floats(self, name: str, mean: float, *dims: int) -> None:
        self.out.add_tensor(name, mean + 0.02 * RNG.standard_normal(dims, dtype=np.float32))

    def norm(self, name: str, size: int) -> None:
        self.floats(f"{name}.weight", 1, size)
        self.floats(f"{name}.bias", 0, size)

    def matrix(self, name: str, inputs: int, outputs: int, kind: Kind | None = None) -> None:
        stored = (
            kind if kind is not None else self.kind if inputs % 32 == 0 else Kind.F16
        )  # as the converter falls back
        some = gguf.quantize(RNG.standard_normal((61, inputs), dtype=np.float32) / np.float32(inputs**0.5), stored)
        self.out.add_tensor(f"{name}.weight", some[RNG.integers(0, len(some), outputs)], raw_dtype=stored)

    def linear(self, name: str, inputs: int, outputs: int, kind: Kind | None = None) -> None:
        self.matrix(name, inputs, outputs, kind)
        self.floats(f"{name}.bias", 0, outputs)

    def close(self) -> None:
        self.out.write_header_to_file()
        self.out.write_kv_data_to_file()
        self.out.write_tensors_to_file()
        self.out.close()


def write_siglip(file: Encoder, blocks: int, width: int, hidden: int, heads: int) -> None:
    connector = 2560
    sizes = {"block_count": blocks, "embedding_length": width, "feed_forward_length": hidden, "patch_size": 16}
    file.describe(
        "lfm2", "vision", 1e-6, sizes | {"attention.head_count": heads, "projector.scale_factor": 2, "image_size": 256}
    )
    file.out.add_bool("clip.use_gelu", True)
    for key in ("mean", "std"):
        file.out.add_array(f"clip.vision.image_{key}", [0.5] * 3)

    file.floats("v.patch_embd.weight", 0, width, 3, 16, 16)
    file.floats("v.patch_embd.bias", 0, width)
    file.floats("v.position_embd.weight", 0, 256, width)
    for block in range(blocks):
        for name in ("ln1", "ln2"):
            file.norm(f"v.blk.{block}.{name}", width)
        for name in ("q", "k", "v", "out"):
            file.linear(f"v.blk.{block}.attn_{name}", width, width)
        file.linear(f"v.blk.{block}.ffn_up", width, hidden)
        file.linear(f"v.blk.{block}.ffn_down", hidden, width)
    file.norm("v.post_ln", width)
    file.norm("mm.input_norm", 4 * width)
    file.linear("mm.1", 4 * width, connector)
    file.linear("mm.2", connector, file.backbone_width)
    file.close()


def write_conformer(file: Encoder) -> None:
    blocks, width, hidden, heads, channels, bands, adapter = 17, 512, 2048, 8, 256, 128, 2048
    sizes = {"block_count": blocks, "embedding_length": width, "feed_forward_length": width}
    file.describe("lfm2a", "audio", 1e-5, sizes | {"attention.head_count": heads, "num_mel_bins": bands})

    for index in (0, 2, 3, 5, 6):
        file.floats(f"a.conv1d.{index}.weight", 0, channels, *((channels, 1, 1) if index in (3, 6) else (1, 3, 3)))
        file.floats(f"a.conv1d.{index}.bias", 0, channels, 1, 1)
    file.linear("a.pre_encode.out", channels * bands // 8, width)
    file.floats("a.position_embd.weight", 0, 8 * 2049, file.backbone_width)  # llama.cpp takes the width from it.
    for block in (f"a.blk.{i}" for i in range(blocks)):
        for name in ("ln1", "ln2", "ffn_norm", "ffn_norm_1", "norm_conv", "conv_norm"):
            file.norm(f"{block}.{name}", width)
        for name in ("q", "k", "v", "out"):
            file.linear(f"{block}.attn_{name}", width, width)
        for suffix in ("", "_1"):
            file.linear(f"{block}.ffn_up{suffix}", width, hidden)
            file.linear(f"{block}.ffn_down{suffix}", hidden, width)
        file.matrix(f"{block}.linear_pos", width, width)
        for name in "uv":
            file.floats(f"{block}.pos_bias_{name}", 0, heads, width // heads)
        file.linear(f"{block}.conv_pw1", width, 2 * width, Kind.F32)  # The converter keeps convolutions so.
        file.linear(f"{block}.conv_pw2", width, width, Kind.F32)
        file.floats(f"{block}.conv_dw.weight", 0, width, 9)
        file.floats(f"{block}.conv_dw.bias", 0, width)
    file.norm("mm.a.mlp.0", width)
    file.linear("mm.a.mlp.1", width, adapter)
    file.linear("mm.a.mlp.3", adapter, file.backbone_width)
    file.close()
