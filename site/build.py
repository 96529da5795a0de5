#!/usr/bin/env python3
"""Builds the manual and the API reference into build/site/html. It fails on a broken link, and on a public name
without a comment. Needs doxygen and mkdocs-material, which `.ci/run` installs in build/site-tools/bin.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import reference

ROOT = Path(__file__).resolve().parent.parent
OUT = ROOT / "build/site"
PAGES = {
    ROOT / "README.md": "index.md",
    ROOT / "CHANGELOG.md": "changelog.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
}
PAGES |= {path: path.name for path in (ROOT / "docs").iterdir()}
FOLDERS = ("runtime", "text", "model", "policy", "backend", "family", "io", "core", "modality", "mpi", "cli")


def for_site(page: Path) -> str:
    """The site has all its pages in one folder, and no sources, so a link to one of those becomes its path."""

    def relink(link: re.Match[str]) -> str:
        target = (page.parent / link[2]).resolve()
        if target in PAGES:
            return f"[{link[1]}]({PAGES[target]}{link[3] or ''})"
        path = str(target.relative_to(ROOT))
        return f"`{path}`" if link[1].strip("`") in path else f"{link[1]} (`{path}`)"

    text = re.sub(r"\[([^\[\]]+)\]\((?!http)([^)#\s]+)(#[^)]*)?\)", relink, page.read_text())
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace("\\|", "|"), text)  # Only GitHub needs that escape.


def navigation() -> list[object]:
    """It follows the README's table, whose rows with a bold first cell start a section."""
    sections: dict[str, list[dict[str, str]]] = {}
    pattern = r"^\| (?:\*\*(.+?)\*\*|\[(.+?)\]\(docs/(\S+)\))"
    for section, title, page in re.findall(pattern, (ROOT / "README.md").read_text(), re.MULTILINE):
        sections.setdefault(section or list(sections)[-1], []).extend([{title: page}] if page else [])
    sections["Reference"] = [{folder: f"reference-{folder}.md"} for folder in FOLDERS]
    sections["Project"] = [{"Changelog": "changelog.md"}, {"Contributing": "contributing.md"}]
    return [{"Home": "index.md"}, *[{name: pages} for name, pages in sections.items()]]


def main() -> None:
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
    shutil.rmtree(OUT, ignore_errors=True)
    (OUT / "pages").mkdir(parents=True)
    subprocess.run(["doxygen", "site/Doxyfile"], cwd=ROOT, check=True)
    symbols = reference.read_symbols(OUT / "xml")
    if bare := reference.undocumented(symbols):
        sys.exit("\n".join(f"{one.header}:{one.line}: {one.name} has no /// comment" for one in bare))

    for folder, text in reference.pages(symbols).items():
        (OUT / f"pages/reference-{folder}.md").write_text(text)
    for path, name in PAGES.items():
        (OUT / "pages" / name).write_bytes(for_site(path).encode() if path.suffix == ".md" else path.read_bytes())
    shutil.copy(ROOT / "site/style.css", OUT / "pages")
    (OUT / "mkdocs.yml").write_text((ROOT / "site/mkdocs.yml").read_text() + f"nav: {json.dumps(navigation())}\n")
    subprocess.run(["mkdocs", "build", "--strict"], cwd=OUT, env=os.environ | {"NO_MKDOCS_2_WARNING": "1"}, check=True)


if __name__ == "__main__":
    main()
