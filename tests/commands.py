"""What the tests of the programs share."""

import math
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

from gguf_file import Gguf

BIN = Path(os.environ["TFX_BIN"])
SANITIZED = os.environ.get("TFX_SANITIZED") == "1"
DATA = Path(__file__).parent / "data"
AUDIO = BIN.parent / "audio"  # CMake unpacks these models.
QWEN = DATA / "models/qwen3.gguf"


def tfx(*arguments, program="tfx", **options):
    return subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True, timeout=120, **options)


def rows(path, width=304):
    return list(struct.iter_unpack(f"<{width}f", path.read_bytes()))


class CommandTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="tfx tést ")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def output(self, *arguments, **options):
        result = tfx(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout

    def greedy_model(self):
        """For the examples, which take no seed: a reply that is sampled from random weights may be empty."""
        model = self.folder / "greedy.gguf"
        model.write_bytes(Gguf.read(QWEN).greedy().encode())
        return model

    def check_fails(self, status, words, *arguments, **options):
        result = tfx(*arguments, **options)
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        self.assertIn(words, result.stderr)

    def check_model(self, model, reference, *flags, tokens=None, **options):
        """The logits must be those in the file that has the stem of `reference`."""
        out, given = self.folder / "out", reference.with_suffix(".tokens")
        self.output("logits", "-m", model, "--tokens", tokens or given, "-o", out, *flags, **options)
        width = reference.with_suffix(".logits").stat().st_size // 4 // len(given.read_text().split())
        for actual, expected in zip(rows(out, width), rows(reference.with_suffix(".logits"), width), strict=True):
            self.assertLess(math.dist(actual, expected) / math.hypot(*expected), 1e-2)

    def check_logits(self, name, *flags, **options):
        model = DATA / f"models/{name}.gguf"
        self.check_model(model, model, *flags, **options)

    def check_same_tokens(self, *models):
        self.assertEqual(*(self.output("tokenize", "-m", model, "-p", "the other é🙂 12\n") for model in models))
