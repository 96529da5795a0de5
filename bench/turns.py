"""Lets engines take turns at one task, each at the best of its settings, and prints their times."""

import re
import statistics
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from compare import cell, print_header, print_row

Run = Callable[[], tuple[float, str]]  # It returns its seconds, and a word on its accuracy.


@dataclass
class Entrant:
    precision: str
    engine: str
    candidates: list[Run]
    milliseconds: list[float] = field(default_factory=list)
    accuracy: str = ""

    def take_turn(self) -> None:
        """The first turn tries every candidate, and keeps the fastest for the others."""
        (seconds, self.accuracy), best = min(((run(), run) for run in self.candidates), key=lambda pair: pair[0])
        self.candidates = [best]
        self.milliseconds.append(1000 * seconds)


def run_program(*command: object, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([*map(str, command)], input=stdin, capture_output=True, text=True, check=True)


def sum_of(pattern: str, log: str) -> float:
    """Adds up the numbers that a pattern finds, of which there must be one at least."""
    first, *others = map(float, re.findall(pattern, log))
    return first + sum(others)


def race(entrants: Sequence[Entrant], rounds: int, accuracy: str) -> None:
    """tfx is compared with the fastest peer of its precision."""
    for _ in range(rounds):
        for entrant in entrants:
            entrant.take_turn()
    print_header("Precision", "Engine", "ms", accuracy, "Over the fastest peer")
    for one in entrants:
        peers = [other for other in entrants if other.precision == one.precision and "tfx" not in other.engine]
        fastest = min(statistics.median(peer.milliseconds) for peer in peers)
        ratio = f"{fastest / statistics.median(one.milliseconds):.2f}×" if "tfx" in one.engine else ""
        print_row(one.precision, one.engine, cell(one.milliseconds), one.accuracy, ratio)
