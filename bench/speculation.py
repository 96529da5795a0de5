#!/usr/bin/env python3
"""Times decoding with and without speculation, in turns, and the steps that check guesses.

The model must have real weights and a chat template. With --steps-only, any model will do. Words after `--` go to the
runs that speculate.

    speculation.py TFX MODEL [-- --model-draft DRAFT]
"""

import argparse
import json
import re
import statistics
import subprocess
import sys

CODE = """\
def summarize_orders(orders, tax_rate):
    totals = {}
    for order in orders:
        customer = order["customer"]
        if customer not in totals:
            totals[customer] = {"count": 0, "net": 0.0, "largest": 0.0}
        entry = totals[customer]
        amount = sum(item["price"] * item["quantity"] for item in order["items"])
        if order.get("discount"):
            amount -= amount * order["discount"] / 100
        entry["count"] += 1
        entry["net"] += amount
        entry["largest"] = max(entry["largest"], amount)
    lines = []
    for customer, entry in sorted(totals.items()):
        gross = round(entry["net"] * (1 + tax_rate), 2)
        average = round(gross / entry["count"], 2)
        lines.append(f"{customer}: {entry['count']} orders, {gross} in all, {average} on average")
    if not lines:
        return "There were no orders in this period."
    return "; ".join(lines)
"""

LETTER = """\
Dear Anna, thank you for sending the plans for the new library. The committee met on Monday and went through them page
by page. Everyone liked the reading room on the upper floor, and the wide windows that face the river. We are less sure
about the entrance, which seems narrow for a building that school classes will visit every morning. Could you widen it
by a metre without moving the staircase? The treasurer also asks whether the oak shelves could be replaced by birch, as
the price of timber has risen twice since the spring. We will meet again on Monday in three weeks, and would be glad if
you could join us then. Please bring the model of the roof, Anna, because several members have not yet seen it. With
best wishes from all of us, and with thanks for your patience, Robert.
""".replace("\n", " ")

PROMPTS = {
    "Edit code": f"```python\n{CODE}```\nRename the variable `totals` to `accounts`. Reply with the whole function.",
    "Edit a letter": f"{LETTER}\n\nCopy this letter word for word, but replace Anna with Maria and Monday with Friday.",
    "Free prose": "Write a long story about a lighthouse keeper who finds a map.",
}
ROWS = (1, 2, 4, 8, 16)


def call(args: argparse.Namespace, command: str, *words: object) -> subprocess.CompletedProcess[str]:
    common = ("-m", args.model, "-t", args.threads, "--device", "cpu")
    run = subprocess.run([args.tfx, command, *map(str, (*common, *words))], capture_output=True, text=True)
    if run.returncode != 0:
        sys.exit(run.stderr)
    return run


def figure(pattern: str, log: str) -> str:
    return match[1] if (match := re.search(pattern, log)) else "0"


def time_answers(args: argparse.Namespace) -> None:
    print("| Task | Tokens | Plain | Speculating | Ratio | Range | Accepted |\n|---|---:|---:|---:|---:|---:|---:|")
    for task, prompt in PROMPTS.items():
        words = ("-p", prompt, "-n", args.tokens, "--temp", args.temp, "--seed", 1)
        plain, guessing = [], []
        for _ in range(args.rounds):
            plain.append(call(args, "run", *words, "--no-speculation"))
            guessing.append(call(args, "run", *words, *args.flags))
        if len({run.stdout for run in plain + guessing}) != 1:
            sys.exit(f"{task}: the answers differ")
        old, new = ([float(figure(r"([\d.]+) tokens/s", run.stderr)) for run in runs] for runs in (plain, guessing))
        ratios = [after / before for before, after in zip(old, new, strict=True)]
        rates = "{:.1f} | {:.1f} | {:.2f}".format(*(statistics.median(values) for values in (old, new, ratios)))
        tokens, accepted = (figure(text, guessing[-1].stderr) for text in (r"answer: (\d+)", r"(\d+ of \d+) guesses"))
        print(f"| {task} | {tokens} | {rates} | {min(ratios):.2f} to {max(ratios):.2f} | {accepted} |", flush=True)
        if args.show:
            print(plain[0].stdout, file=sys.stderr)


def time_steps(args: argparse.Namespace) -> None:
    """Each length comes once in each round, so that a change in the machine's speed touches all alike."""
    lengths = ",".join(map(str, ROWS * args.rounds))
    tests = json.loads(call(args, "bench", "-p", 0, "-n", 0, "-d", 128, "--verify", lengths, "-o", "json").stdout)
    seconds = {
        rows: statistics.median(
            rows / rate for test in tests if test["n_prompt"] == rows for rate in test["samples_ts"]
        )
        for rows in ROWS
    }
    print("| Rows | ms | Times one row |\n|---:|---:|---:|")
    for rows, time in seconds.items():
        print(f"| {rows} | {1000 * time:.1f} | {time / seconds[1]:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tfx")
    parser.add_argument("model")
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=300)
    parser.add_argument("--temp", type=float, default=0)
    parser.add_argument("--show", action="store_true", help="print the answers")
    parser.add_argument("--steps-only", action="store_true")
    args = parser.parse_intermixed_args()
    if not args.steps_only:
        time_answers(args)
        print()
    time_steps(args)


if __name__ == "__main__":
    main()
