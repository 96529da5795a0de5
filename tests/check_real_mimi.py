#!/usr/bin/env python3
"""Encodes a recording with transformers' Mimi, and compares tfx's streamed decoding of the codes with transformers'.

    check_real_mimi.py build/release/bin/tfx-bench-audio-decoder FOLDER SPEECH.wav

FOLDER holds kyutai/mimi. Needs `pip install torch torchaudio transformers soundfile`.
"""

import subprocess
import sys
import tempfile

import numpy as np
import soundfile
import torch
import torchaudio
import transformers

program, folder, recording = sys.argv[1:]
torch.set_grad_enabled(False)
samples, rate = soundfile.read(recording, dtype="float32", always_2d=True)
mimi = transformers.MimiModel.from_pretrained(folder)
speech = torchaudio.functional.resample(torch.from_numpy(samples.mean(1)), rate, 24000)
codes = mimi.encode(speech[None, None], num_quantizers=8).audio_codes
expected = mimi.decode(codes).audio_values.flatten().numpy()
with tempfile.TemporaryDirectory() as scratch:
    codes[0].T.contiguous().int().numpy().tofile(f"{scratch}/codes")
    subprocess.run([program, folder, f"{scratch}/codes", f"{scratch}/samples"], check=True)
    error = np.linalg.norm(np.fromfile(f"{scratch}/samples", np.float32) - expected) / np.linalg.norm(expected)
print(f"relative error {error:.1e} over {len(expected)} samples")
sys.exit(0 if error < 1e-2 else 1)
