#!/usr/bin/env python3
"""check_skips.py BUILD [--with-gpus]: fails if the latest ctest there skipped a test for an unexpected reason."""

import re
import sys
from pathlib import Path

SHARED_DATA = Path(__file__).resolve().parent.parent.parent / "shared/reference"
EXPECTED = ["TFX_MPI_ALL_MODELS"]
EXPECTED += [] if "--with-gpus" in sys.argv else ["no GPU"]
EXPECTED += [] if SHARED_DATA.exists() else ["third-party data is missing"]

# Catch2 gives the reason on the lines after the notice, and unittest in quotes.
log = (Path(sys.argv[1]) / "Testing/Temporary/LastTest.log").read_text(errors="replace")
skips = re.findall(r"\S+ SKIPPED:\n(?:.+\n)*|.* \.\.\. skipped .*", log)
unexpected = [skip for skip in skips if not any(reason in " ".join(skip.split()) for reason in EXPECTED)]
print(f"{len(skips)} skipped, {len(unexpected)} of them unexpectedly", *unexpected, sep="\n")
sys.exit(1 if unexpected else 0)
