#!/usr/bin/env python3
"""Runs `tfx-record` and `compare` on real checkpoints: right ones must pass, and five planted mistakes must be found.

It downloads the models, so it is not among the tests. Needs `pip install torch transformers`.

    check_workbench.py build/release/bin
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from torch import nn


def download(name):
    return Path(snapshot_download(name, allow_patterns=["config.json", "model.safetensors"]))


class Conv(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.empty(inputs, outputs)), nn.Parameter(torch.empty(outputs))

    def forward(self, x):
        return x @ self.weight + self.bias


class PlainLayer(nn.Module):
    """Its attention and its FFN are no modules of their own."""

    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(768), nn.LayerNorm(768)
        self.attn = nn.ModuleDict({"c_attn": Conv(768, 2304), "c_proj": Conv(768, 768)})
        self.mlp = nn.ModuleDict({"c_fc": Conv(768, 3072), "c_proj": Conv(3072, 768)})

    def forward(self, x):
        q, k, v = self.attn.c_attn(self.ln_1(x)).view(-1, 3, 12, 64).permute(1, 2, 0, 3)
        x += self.attn.c_proj(
            nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(0, 1).flatten(1)
        )
        return x + self.mlp.c_proj(nn.functional.gelu(self.mlp.c_fc(self.ln_2(x)), approximate="tanh"))


class PlainGpt2(nn.Module):
    """GPT-2 without transformers, and without a batch."""

    def __init__(self):
        super().__init__()
        self.wte, self.wpe, self.ln_f = nn.Embedding(50257, 768), nn.Embedding(1024, 768), nn.LayerNorm(768)
        self.h = nn.Sequential(*(PlainLayer() for _ in range(12)))
        self.load_state_dict(load_file(download("openai-community/gpt2") / "model.safetensors"), strict=False)

    def forward(self, ids):
        return self.ln_f(self.h(self.wte(ids[0]) + self.wpe.weight[: ids.shape[1]])) @ self.wte.weight.T


def record(*arguments):
    subprocess.run(
        [sys.executable, BIN / "tfx-record", *arguments, "-o", WORK / "recording"], check=True, capture_output=True
    )


def check(name, model, expected, program="tfx"):
    result = subprocess.run(
        [BIN / program, "compare", "-q", "-m", model, WORK / "recording"], capture_output=True, text=True
    )
    print(f"{name}: {result.stderr.strip() or 'silent'}")
    assert result.returncode == (1 if expected else 0) and result.stdout == ""
    assert expected in result.stderr if expected else result.stderr == ""


def variant(weights=None, **settings):
    """SmolLM2 as a Mistral with a window of 32, and with these changes."""
    source = download("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = json.loads((source / "config.json").read_text())
    config |= {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 32} | settings
    tensors = load_file(source / "model.safetensors")
    for name, change in (weights or {}).items():
        tensors[f"model.layers.{name}.weight"] = change(tensors[f"model.layers.{name}.weight"]).contiguous()
    (WORK / "model").mkdir(exist_ok=True)
    (WORK / "model/config.json").write_text(json.dumps(config))
    save_file(tensors, WORK / "model/model.safetensors")
    return WORK / "model"


def other_pairs(weight):
    return weight.view(-1, 32, 2, 576).transpose(1, 2).reshape(weight.shape)


if __name__ == "__main__":
    BIN = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as folder:
        WORK, gpt2 = Path(folder), download("openai-community/gpt2")
        record(gpt2)
        check("GPT-2", gpt2, "", "tfx-gpt2")
        record("--module", f"{__file__}:PlainGpt2")
        check("GPT-2 as a plain module", gpt2, "", "tfx-gpt2")

        record(variant())
        check("SmolLM2", variant(), "")
        pairing = {f"7.self_attn.{part}_proj": other_pairs for part in "qk"}
        check("the RoPE pairing", variant(pairing), "layer 7, policy 2: Attention")
        check("a norm's + 1", variant({"11.post_attention_layernorm": lambda w: w + 1}), "layer 11, policy 3: RmsNorm")
        check("a transposed matrix", variant({"20.self_attn.o_proj": torch.t}), "layer 20, policy 2: Attention")
        check("an epsilon", variant(rms_norm_eps=1e-6), "layer 0, policy 1: RmsNorm")
        check("a window off by one", variant(sliding_window=33), "layer 0, policy 2: Attention")
        record(variant(sliding_window=512))
        check("a long window", variant(sliding_window=512), "")
        check("a long window off by one", variant(sliding_window=513), "layer 0, policy 2: Attention")
