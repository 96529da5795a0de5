#!/usr/bin/env python3
"""Counts the schemas of JSONSchemaBench that tfx accepts, and has `jsonschema` validate random texts of their grammars.

    check_schemas.py build/release/bin/tfx-bench-schemas PATH/jsonschemabench/data [SAMPLE_SIZE]

Needs `pip install jsonschema[format] regex`. The exit status is 1 if a text is not valid.
"""

import collections
import decimal
import json
import random
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import jsonschema
import regex

VOCABULARY = Path(__file__).parent.parent / "tests/data/models/qwen3.gguf"
# In binary, 0.07 is no multiple of 0.01, so numbers are compared as they are written.
EXACTLY: dict[str, Any] = {"parse_float": decimal.Decimal}
FORMATS = ["date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uri-reference", "uuid"]


def first_fault(schema: Any, text: str) -> jsonschema.ValidationError | None:
    kind = jsonschema.validators.validator_for(schema, default=jsonschema.Draft7Validator)
    checker = jsonschema.FormatChecker(FORMATS)
    return jsonschema.exceptions.best_match(
        kind(schema, format_checker=checker).iter_errors(json.loads(text, **EXACTLY))
    )


def main(program: str, folder: str, size: str = "0") -> int:
    decimal.getcontext().prec = 400
    for module in (jsonschema._keywords, jsonschema._legacy_keywords, jsonschema._utils):
        module.re = regex  # It knows \p{L}.
    paths = sorted(Path(folder).glob("*/*.json"))
    paths = random.Random(0).sample(paths, int(size)) if int(size) else paths
    listing = "".join(f"{path}\n" for path in paths)
    lines = subprocess.run([program, VOCABULARY], input=listing.encode(), stdout=subprocess.PIPE, check=True).stdout
    results = [json.loads(line) for line in lines.splitlines()]
    causes: collections.Counter[str] = collections.Counter()
    texts: collections.Counter[str] = collections.Counter()
    for path, result in zip(paths, results, strict=True):
        if "error" in result:
            keyword = re.search(r"keyword '(.*?)'", result["error"])
            causes[keyword[1] if keyword else "other"] += 1
            print(f"refused {path.name}: {result['error'][:200]}", file=sys.stderr)
        for text in result.get("texts", []):
            try:
                fault = first_fault(json.loads(path.read_text(), **EXACTLY), text)
            except Exception as error:  # The validator cannot read every schema.
                texts["unchecked"] += 1
                print(f"unchecked {path.name}: {error!r:.100}", file=sys.stderr)
                continue
            texts["invalid" if fault else "valid"] += 1
            if fault:
                print(f"INVALID {path.name}: {fault.validator} at {fault.json_path:.80}: {fault.message:.200}")
    seconds = sorted(result["seconds"] for result in results)
    print(f"accepted {1 - causes.total() / len(paths):.1%} of {len(paths)}; refused for {dict(causes.most_common())}")
    print(
        f"compiling: median {1000 * seconds[len(seconds) // 2]:.1f} ms, longest {seconds[-1]:.2f} s; "
        f"texts: {dict(texts)}"
    )
    return 1 if texts["invalid"] else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
