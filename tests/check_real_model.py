#!/usr/bin/env python3
"""Compares tfx with transformers on a real checkpoint: token ids of mixed text, and the logits of 256 tokens.

It downloads the model, so it is not among the tests. Needs `pip install torch transformers`.

    check_real_model.py build/release/bin/tfx HuggingFaceTB/SmolLM2-135M-Instruct
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers

TEXT = (
    'The river rose overnight, and by 6:45 it had covered 1,250 acres. "We\'ll rebuild," she said.\n\n'
    "def fib(n: int) -> int:\n    return n if n < 2 else fib(n - 1) + fib(n - 2)  # O(2**n)\n\t\r\n"
    "今天天气很好，我们去公园散步吧。 こんにちは、世界！ 안녕하세요 "
    "Привет, naïve café ½ 🙂🚀 👩\u200d💻  x\u00a0y 2024   \n"
)


def main(program, name):
    text = TEXT + Path(__file__).read_text()
    # This class follows tokenizer.json. In transformers 5, AutoTokenizer drops SmolLM2's step that isolates digits.
    tokens = transformers.PreTrainedTokenizerFast.from_pretrained(name).encode(text, add_special_tokens=False)
    ours = subprocess.check_output([program, "tokenize", "-m", f"hf:{name}", "-p", text])  # A file would lose its CR.
    same = [int(token) for token in ours.split()] == tokens
    print(f"{len(tokens)} token ids are {'equal' if same else 'DIFFERENT'}")

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = model(torch.tensor([tokens[:256]])).logits[0].detach().numpy()
    with tempfile.TemporaryDirectory() as folder:
        ids, logits = Path(folder, "ids"), Path(folder, "logits")
        ids.write_text(" ".join(map(str, tokens[:256])))
        subprocess.run([program, "logits", "-m", f"hf:{name}", "--tokens", ids, "-o", logits], check=True)
        actual = np.fromfile(logits, "<f4").reshape(expected.shape)
    error = (np.linalg.norm(actual - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()
    print(f"the logits' relative error at the worst position is {error:.1e}")
    return 0 if same and error < 1e-2 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
