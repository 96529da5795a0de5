"""Each folder of the library includes only from those before it, and the command uses nothing private."""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).parent.parent
LIBRARY = ROOT / "include/tfx"
ORDER = ["core", "io", "backend", "policy", "model", "family", "text", "runtime", "modality", "mpi"]


def includes(source):
    return re.findall(r'^#\s*(?:include|define HWY_TARGET_INCLUDE) ["<](.+?)[">]', source.read_text(), re.MULTILINE)


class Headers(unittest.TestCase):
    def test_includes_follow_the_order(self):
        self.assertEqual({folder.name for folder in LIBRARY.iterdir() if folder.is_dir()}, set(ORDER))
        for rank, folder in enumerate(ORDER):
            for source in (LIBRARY / folder).rglob("*.*"):
                if source.suffix == ".cu":  # Nothing includes it, and it compiles the built-in modifiers.
                    continue
                for header in includes(source):
                    self.assertNotIn("..", header, source)
                    if header.startswith("tfx/"):
                        self.assertIn(header.split("/")[1], ORDER[: rank + 1], f"{source} includes {header}")

    def test_text_only_users_compile_no_encoder_and_no_mpi(self):
        for header in includes(LIBRARY / "tfx.hpp"):
            self.assertNotRegex(header, "^tfx/(modality|mpi|backend/cuda)/")

    def test_the_examples_use_only_the_public_api(self):
        for source in (*(ROOT / "examples").rglob("*.*"), *(ROOT / "src/cli").rglob("*.*")):
            self.assertNotIn("tfx::detail", source.read_text(), source)


if __name__ == "__main__":
    unittest.main()
