"""What the tests of the programs share."""

import math
import os
import struct
import subprocess
import tempfile
import unittest
from pathlib import Path

BIN = Path(os.environ["TFX_BIN"])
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

    def check_fails(self, status, words, *arguments):
        result = tfx(*arguments)
        self.assertEqual((result.returncode, result.stdout), (status, ""), result.stderr)
        self.assertIn(words, result.stderr)

    def check_logits(self, name, *flags, **options):
        stem, out = DATA / "models" / name, self.folder / "out"
        self.output("logits", "-m", f"{stem}.gguf", "--tokens", f"{stem}.tokens", "-o", out, *flags, **options)
        self.assertEqual(len(rows(out)), 40)
        for actual, expected in zip(rows(out), rows(stem.with_suffix(".logits")), strict=True):
            self.assertLess(math.dist(actual, expected) / math.hypot(*expected), 1e-2)
