#!/usr/bin/env python3
"""check_skips.py BUILD: fails if the latest run of ctest there skipped a test for a reason that is not expected."""

import re
import sys
from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parent.parent.parent / "shared/reference"
EXPECTED = ["no GPU", "TFX_MPI_ALL_MODELS", *([] if SHARED_DATA.exists() else ["third-party data is missing"])]

# Catch2 gives the reason on the lines after the notice, and unittest in quotes.
log = (Path(sys.argv[1]) / "Testing/Temporary/LastTest.log").read_text(errors="replace")
skips = re.findall(r"\S+ SKIPPED:\n(?:.+\n)*|.* \.\.\. skipped .*", log)
unexpected = [skip for skip in skips if not any(reason in " ".join(skip.split()) for reason in EXPECTED)]
print(f"{len(skips)} skipped, {len(unexpected)} of them unexpectedly", *unexpected, sep="\n")
sys.exit(1 if unexpected else 0)
