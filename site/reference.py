"""Makes the pages of the API reference from Doxygen's XML, and finds the public names that have no comment."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

# The concept that a policy, a mapping or a kernel meets says what these members do.
CONCEPT_MEMBERS = {
    *("forward", "matches", "configure", "fused", "apply", "With", "outputs", "rows_for", "features", "select"),
    *("State", "make_state", "rewind", "archive", "state_bytes", "before_attention", "after_attention"),
    *("import", "accepts", "to_gguf", "prepare", "reply_format"),
    *("operands", "run", "check", "workload", "score", "sees", "sees_tile", "sink"),
}
SPECIALISATION = re.compile(r"(?<!operator)<.+>")
OPERATOR = re.compile(r"operator\b|~")


@dataclass
class Symbol:
    """A class with its members, or any other declaration."""

    name: str
    kind: str
    header: str
    line: int
    declaration: str
    comment: str
    members: list["Symbol"] = field(default_factory=list)

    @property
    def short_name(self) -> str:
        return self.name.split(" ")[0].split("::")[-1]


def text_of(node: Element | None) -> str:
    return "" if node is None else re.sub(r"< | (?=>)", lambda match: match[0].strip(), "".join(node.itertext()))


def markdown(node: Element) -> str:
    """Turns a description back into the Markdown that it was written in."""
    if node.tag == "computeroutput":
        return f"`{text_of(node)}`"
    if node.tag == "verbatim":
        return f"\n\n```text\n{text_of(node)}\n```\n\n"
    if node.tag == "table":
        rows = ["| " + " | ".join(markdown(cell).strip() for cell in row) + " |" for row in node]
        return "\n\n" + "\n".join([rows[0], "|---" * len(node[0]) + "|", *rows[1:]]) + "\n\n"

    def escaped(text: str | None) -> str:
        return re.sub(r"([*_\[])", r"\\\1", text or "").replace("<", "&lt;")

    inner = escaped(node.text) + "".join(markdown(child) + escaped(child.tail) for child in node)
    forms = {"para": "{}\n\n", "listitem": "- {}\n", "itemizedlist": "\n\n{}\n\n", "ndash": "--", "mdash": "---"}
    return forms[node.tag].format(inner.strip()) if node.tag in forms else inner


def declaration_of(node: Element, kind: str, name: str) -> str:
    parameters = [
        " ".join(filter(None, [text_of(one.find("type")), text_of(one.find("declname"))]))
        + (f" = {default}" if (default := text_of(one.find("defval"))) else "")
        for one in node.iterfind("templateparamlist/param")
    ]
    template = f"template <{', '.join(parameters)}>\n" if parameters else ""
    result, value = text_of(node.find("type")), text_of(node.find("initializer"))
    if kind == "concept":
        return value
    if kind in ("class", "struct"):
        bases = ", ".join(text_of(base) for base in node.iterfind("basecompoundref") if "detail" not in text_of(base))
        return f"{template}{kind} {name}{' : ' if bases else ''}{bases};"
    if kind == "typedef":
        return f"{template}using {name} = {result};"
    if kind == "enum":
        return f"enum {name} {{ {', '.join(text_of(one) for one in node.iterfind('enumvalue/name'))} }};"
    if kind == "define":
        arguments = ", ".join(text_of(one) for one in node.iterfind("param/defname"))
        return f"#define {name}({arguments})" if arguments else f"#define {name}"
    words = [word for word in ("static", "explicit", "constexpr") if node.get(word) == "yes" and word not in result]
    if "\n" in value:  # A table or a long expression belongs in the header.
        value = ""
    ending = text_of(node.find("argsstring")) + (" " if value.startswith("=") else "") + value
    return f"{template}{' '.join(filter(None, [*words, result, name]))}{ending};"


def symbol_of(node: Element, name: str) -> Symbol:
    kind, location = node.attrib["kind"], node.findall("location")[0].attrib
    comment = "".join(
        markdown(part) for tag in ("briefdescription", "detaileddescription") for part in node.findall(tag)
    )
    for value in node.iterfind("enumvalue"):
        if meaning := "".join(markdown(part) for part in value if part.tag.endswith("description")).strip():
            comment += f"- `{value.findtext('name')}`: {meaning}\n"
    symbol = Symbol(
        name, kind, location["file"], int(location["line"]), "", re.sub(r"\n\s*\n", "\n\n", comment).strip()
    )
    symbol.declaration = declaration_of(node, kind, node.findtext("name") or symbol.short_name)
    return symbol


def read_symbols(folder: Path) -> list[Symbol]:
    """Leaves out what is private, in `detail`, or a specialisation."""
    symbols = []
    for path in sorted(folder.glob("*.xml")):
        for compound in ElementTree.parse(path).iterfind("compounddef"):
            kind, name = compound.attrib["kind"], text_of(compound.find("compoundname"))
            if kind != "file" and not re.fullmatch(r"(tfx|cli)(::(?!detail)\w+)*", name):
                continue
            bases = [
                text_of(base).split("::")[-1] for base in compound.iterfind("basecompoundref")
            ]  # for their constructors
            members = [
                symbol_of(member, ("" if kind == "file" else f"{name}::") + text_of(member.find("name")))
                for member in compound.iterfind("sectiondef/memberdef")
                if member.get("prot") != "private" and member.get("kind") != "friend"
                if member.findtext("name") not in bases
            ]
            members = sorted(
                (member for member in members if not SPECIALISATION.search(member.name)), key=lambda one: one.line
            )
            if kind == "file":
                symbols += [member for member in members if member.name.startswith("TFX_")]
            elif kind == "namespace":
                symbols += [member for member in members if member.short_name != "catch"]  # of a function try block
            elif compound.get("prot") != "private":
                symbols.append(symbol_of(compound, name))
                symbols[-1].members = members
    return sorted(symbols, key=lambda one: (one.header, one.line))


def undocumented(symbols: list[Symbol]) -> list[Symbol]:
    """A class's comment speaks for its data, constructors and operators, and a concept's for what it requires."""
    classes = {symbol.name for symbol in symbols if symbol.kind in ("class", "struct")}
    names = [
        symbol
        for symbol in symbols
        if symbol.name.rpartition("::")[0] not in classes or symbol.short_name not in CONCEPT_MEMBERS
    ]
    for symbol in symbols:
        exempt = CONCEPT_MEMBERS | {symbol.short_name}
        names += [
            member
            for member in symbol.members
            if member.kind != "variable" and member.short_name not in exempt and not OPERATOR.match(member.short_name)
        ]
    covered = {symbol.name for symbol in names if symbol.comment}  # One comment serves all of a name's overloads.
    return [symbol for symbol in names if symbol.name not in covered]


def section_of(symbol: Symbol) -> str:
    parts = [f"### `{symbol.name}`", f"```cpp\n{symbol.declaration}\n```", symbol.comment]
    rows = [
        "| `{}` | {} |".format(
            " ".join(member.declaration.split()).removesuffix(";"),
            " ".join(member.comment.replace("|", "&#124;").replace("\n- ", "<br>").split()),
        )
        for member in symbol.members
    ]
    return "\n\n".join([*parts, "\n".join(["| Member | Meaning |", "|---|---|", *rows]) if rows else ""])


def pages(symbols: list[Symbol]) -> dict[str, str]:
    """Returns a page for each folder of the library, by its name."""
    folders: dict[str, dict[str, list[Symbol]]] = defaultdict(lambda: defaultdict(list))
    for symbol in symbols:
        header = symbol.header.split("/", 1)[1]
        parts = header.removeprefix("tfx/").split("/")
        folders[parts[0] if len(parts) > 1 else "core"][header].append(symbol)
    return {
        folder: f"# Reference: {folder}\n\n"
        + "\n\n".join(
            f"## `<{header}>`\n\n" + "\n\n".join(map(section_of, declared)) for header, declared in headers.items()
        )
        for folder, headers in folders.items()
    }
