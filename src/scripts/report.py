#!/usr/bin/env python3
"""Draws and compares the results of tfx's benchmarks.

    tfx-report plot results.json -o plot.png
    tfx-report roofline results.json -o roofline.svg
    tfx-report diff before.json after.json

Results come from a policy benchmark's --benchmark_out=FILE, or from `tfx bench -o json`. Pictures need matplotlib.
"""

import argparse
import json
import math
import re
import statistics
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

AXES = ("rows", "depth", "width", "format")
CASE = re.compile(r"(.*)/rows:(\d+)/depth:(\d+)/width:(\d+)/format:(\w+)")
STUDENT = (math.inf, 12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26)  # 95%, by degrees of freedom
MARKERS = "osD^vP*Xh<"
PICTURES = (".png", ".svg", ".pdf")


@dataclass
class Case:
    """One policy or model at one point of a sweep, with each counter's value in every repetition."""

    title: str
    point: dict[str, Any]
    samples: dict[str, list[float]] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.title.rpartition("/")[0]

    def mean(self, counter: str = "tokens/s") -> float:
        values = self.samples.get(counter, [0])
        return statistics.geometric_mean(values) if min(values) > 0 else 0

    def noise(self) -> float:
        """The half-width of the rate's 95% confidence interval, as a share of it."""
        logs = [math.log(rate) for rate in self.samples["tokens/s"]]
        if len(logs) < 2:
            return math.inf
        factor = STUDENT[len(logs) - 1] if len(logs) <= len(STUDENT) else 1.96 + 2.6 / (len(logs) - 1)
        return factor * statistics.stdev(logs) / math.sqrt(len(logs))

    def spread(self) -> float:
        return self.mean() * self.noise() if math.isfinite(self.noise()) else 0

    def place(self, without: str = "") -> str:
        return ", ".join(f"{axis} {value}" for axis, value in self.point.items() if axis != without)


def policy_cases(runs: list[dict[str, Any]]) -> list[Case]:
    cases: dict[str, Case] = {}
    for run in sorted(runs, key=lambda run: run.get("family_index", 0)):
        match = CASE.match(run["name"])
        if not match or run.get("run_type") == "aggregate" or "tokens/s" not in run:
            continue
        point = dict(zip(AXES, [*map(int, match.groups()[1:4]), match[5]], strict=True))
        case = cases.setdefault(match[0], Case(match[1], point))
        for counter in ("tokens/s", "GB/s", "GMAC/s", "most_GB/s", "most_GMAC/s"):
            case.samples.setdefault(counter, []).append(float(run[counter]))
    return list(cases.values())


def model_case(row: dict[str, Any]) -> Case:
    prompt, generated, sequences, depth = (int(row[f"n_{name}"]) for name in ("prompt", "gen", "parallel", "depth"))
    title = "verify" if row.get("verifies") else "prefill" if prompt else f"decode of {generated}"
    return Case(title, {"rows": prompt or sequences, "depth": depth}, {"tokens/s": [*map(float, row["samples_ts"])]})


def read_cases(path: Path) -> list[Case]:
    try:
        results = json.loads(path.read_bytes())
        if isinstance(results, list):
            cases = [model_case(row) for row in results if "samples_ts" in row]
        else:
            cases = policy_cases(results["benchmarks"])
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a whole file of results ({error})") from error
    if not cases or not all(case.mean() > 0 for case in cases):
        raise ValueError(f"{path} has no timed cases, or one without a rate")
    return cases


def diff(before: list[Case], after: list[Case]) -> str:
    old, new = ({(case.title, case.place()): case for case in cases} for cases in (before, after))
    lines = ["| case | at | before, tokens/s | after | change |", "|---|---|---:|---:|---|"]
    for key in old | new:
        rates = [f"{side[key].mean():.1f} ± {side[key].noise():.1%}" if key in side else "" for side in (old, new)]
        change = "in one file only"
        if key in old and key in new:
            ratio, noise = new[key].mean() / old[key].mean(), math.hypot(old[key].noise(), new[key].noise())
            verdict = "within noise" if abs(math.log(ratio)) <= noise else "faster" if ratio > 1 else "slower"
            change = f"{ratio:.2f}× ± {noise:.1%}, {verdict}"
        lines.append("| " + " | ".join([*key, *rates, change]) + " |")
    note = "± is the 95% confidence interval within each run. A machine may also drift between two runs."
    return "\n".join([*lines, "", note])


def style_of(case: Case, cases: list[Case]) -> dict[str, Any]:
    index = list(dict.fromkeys(other.title for other in cases)).index(case.title)
    return {"color": f"C{index % 10}", "marker": MARKERS[(index + index // 10) % 10]}


def draw_lines(axes: Any, panel: list[Case], cases: list[Case], x: str) -> None:
    places = sorted({case.point[x] for case in panel})
    for title in dict.fromkeys(case.title for case in panel):
        line = sorted((case for case in panel if case.title == title), key=lambda case: case.point[x])
        at = [places.index(case.point[x]) for case in line]
        rates, spreads = [case.mean() for case in line], [case.spread() for case in line]
        name = textwrap.fill(title.rpartition("/")[2], 48)
        axes.errorbar(at, rates, spreads, capsize=3, label=name, **style_of(line[0], cases))
    axes.set_xticks(range(len(places)), places)
    axes.set(xlabel=x, ylabel="tokens/s")
    axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def draw_bars(axes: Any, panel: list[Case], cases: list[Case], baseline: str | None) -> None:
    names = [case.title.rpartition("/")[2] for case in panel]
    base = next((case for case, name in zip(panel, names, strict=True) if baseline in (name, case.title)), panel[0])
    colours = [style_of(case, cases)["color"] for case in panel]
    rates, spreads = [case.mean() for case in panel], [case.spread() for case in panel]
    bars = axes.barh([textwrap.fill(name, 36) for name in names], rates, xerr=spreads, color=colours, capsize=3)
    axes.bar_label(
        bars, ["baseline" if case is base else f"{case.mean() / base.mean():.2f}×" for case in panel], padding=4
    )
    axes.invert_yaxis()
    axes.margins(x=0.25)
    axes.set_xlabel("tokens/s")


def plot(figure: Any, cases: list[Case], x: str | None, baseline: str | None) -> None:
    """A label whose sweep has three points along an axis gets lines. Any other gets bars."""
    panels: dict[tuple[str, str], list[Case]] = {}
    for case in cases:
        peers = [other for other in cases if other.label == case.label]
        counts = {axis: len({other.point[axis] for other in peers}) for axis in case.point}
        along = x if x in counts else max(counts, key=lambda axis: counts[axis]) if max(counts.values()) > 2 else ""
        panels.setdefault((f"{case.label}\n{case.place(without=along)}".strip(), along), []).append(case)
    columns = min(len(panels), 2)
    rows = math.ceil(len(panels) / columns)
    figure.set_size_inches(6.5 * columns, 3.6 * rows + 0.3)
    for index, ((title, along), panel) in enumerate(panels.items()):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.set_title(title, fontsize="medium")
        draw_lines(axes, panel, cases, along) if along else draw_bars(axes, panel, cases, baseline)
    figure.supxlabel("Whiskers are 95% confidence intervals. A policy's rates are per layer.", fontsize="small")


def roofline(figure: Any, cases: list[Case]) -> None:
    cases = [case for case in cases if case.mean("GB/s") > 0 and case.mean("GMAC/s") > 0]
    if not cases:
        raise ValueError("a roofline needs the cases of a policy benchmark, which have counted their work")
    bandwidth, peak = (max(case.mean(name) for case in cases) for name in ("most_GB/s", "most_GMAC/s"))
    intensities = [case.mean("GMAC/s") / case.mean("GB/s") for case in cases]
    ends = [min(*intensities, peak / bandwidth) / 2, peak / bandwidth, max(*intensities, peak / bandwidth) * 2]
    titles = list(dict.fromkeys(case.title for case in cases))
    figure.set_size_inches(9, 5 + 0.22 * len(titles))
    axes = figure.add_subplot(xscale="log", yscale="log", xlabel="multiply-adds for each byte read", ylabel="GMAC/s")
    roof = f"measured ceilings: {bandwidth:.0f} GB/s from memory, and {peak:.0f} GMAC/s in int8"
    axes.plot(ends, [min(peak, end * bandwidth) for end in ends], color="black", label=roof)
    for title in titles:
        own = [(x, case) for x, case in zip(intensities, cases, strict=True) if case.title == title]
        rates = [case.mean("GMAC/s") for _, case in own]
        axes.plot([x for x, _ in own], rates, linestyle="", alpha=0.8, label=title, **style_of(own[0][1], cases))
    tops = {
        (case.point["rows"], case.point["format"]): (x, case.mean("GMAC/s"))
        for x, case in sorted(zip(intensities, cases, strict=True), key=lambda pair: pair[1].mean("GMAC/s"))
    }
    for (rows, _), place in tops.items():
        axes.annotate(f"rows: {rows}", place, xytext=(7, 2), textcoords="offset points", fontsize="x-small")
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        ticks = [tick for power in range(-3, 6) for m in (1, 2, 5) if low <= (tick := m * 10.0**power) <= high]
        axis.set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
    axes.set_title("Roofline (a point above the slope reads from a cache)", fontsize="medium")
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", fontsize="small")


def draw(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() not in PICTURES:
        raise ValueError(f"the picture's name must end in one of {' '.join(PICTURES)}")
    cases = read_cases(args.results)
    import matplotlib.figure

    for case in cases:
        case.title = case.title.replace("$", r"\$")  # A label is text, and no formula.
    matplotlib.rcParams["svg.fonttype"] = "none"
    figure = matplotlib.figure.Figure(layout="constrained")
    plot(figure, cases, args.x, args.baseline) if args.command == "plot" else roofline(figure, cases)
    figure.savefig(args.output, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    lines = commands.add_parser("plot", help="draw the rates")
    lines.add_argument("--x", choices=AXES, help="the axis of the lines; the default is the longest sweep")
    lines.add_argument("--baseline", help="the policy that bars are compared with; the default is the first")
    for command in (lines, commands.add_parser("roofline", help="draw the cases under the machine's ceilings")):
        command.add_argument("results", type=Path)
        command.add_argument("-o", "--output", type=Path, required=True)
    compare = commands.add_parser("diff", help="compare two files of results")
    compare.add_argument("before", type=Path)
    compare.add_argument("after", type=Path)
    args = parser.parse_args()
    try:
        print(diff(read_cases(args.before), read_cases(args.after))) if args.command == "diff" else draw(args)
    except (ImportError, OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
