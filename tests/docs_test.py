"""Code in the docs is code that is compiled.

A block that follows `<!-- FILE -->` must stand in that file, apart from indentation.
"""

import re
import unittest
from pathlib import Path

ROOT = Path(__file__).parent.parent
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]


class Docs(unittest.TestCase):
    def test_code_comes_from_the_sources(self):
        for page in PAGES:
            for source, code in re.findall(
                r"(?:<!-- (\S+) -->\n)?```c(?:pp|make)\n(.*?)```", page.read_text(), re.DOTALL
            ):
                with self.subTest(page=page.name, code=code[:60]):
                    self.assertTrue(source)
                    self.assertTrue("".join(code.split()) in "".join((ROOT / source).read_text().split()))

    def test_links_lead_somewhere(self):
        for page in PAGES:
            for target in re.findall(r"\]\((?!http)([^)#\s]+)[)#]", page.read_text()):
                self.assertTrue((page.parent / target).exists(), f"{page.name}: {target}")


if __name__ == "__main__":
    unittest.main()
