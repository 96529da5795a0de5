#!/usr/bin/env python3
"""check_kernels.py NVCC ARGUMENTS: a compiler launcher that holds each kernel to kernel_budgets.json.

The first pattern there that matches a kernel's name gives its most registers, and the most bytes that it may spill.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

BUDGETS = json.loads(Path(__file__).with_name("kernel_budgets.json").read_text())

compiled = subprocess.run([*sys.argv[1:], "--resource-usage"], stderr=subprocess.PIPE, text=True)
if compiled.returncode != 0:
    sys.exit(compiled.stderr)
report = subprocess.run(["c++filt"], input=compiled.stderr, capture_output=True, text=True, check=True).stdout
entry = r"Compiling entry function '(.*)' for '(\w+)'\n.*\n.* (\d+) bytes spill stores.*\n.*Used (\d+) registers"
kernels = re.findall(entry, re.sub(r"(tfx|detail|gpu|boost|mp11)::", "", report))
faults = [] if kernels or "-c" not in sys.argv else ["nvcc has reported no kernel"]
for name, architecture, spilled, registers in kernels:
    budget = next(budget for pattern, budget in BUDGETS.items() if re.search(pattern, name))
    if int(registers) > budget["registers"] or int(spilled) > budget["spilled"]:
        faults.append(f"{name} for {architecture} has {registers} registers and spills {spilled} bytes, over {budget}")
sys.exit("\n".join(faults) or None)
