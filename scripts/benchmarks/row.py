"""What a row of the benchmark is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from benchmarks.trial import Trial

Contender = Callable[[Trial], float | Mapping[str, float | list[float]]]
"""Runs once, and returns the row's only figure, or each figure by name. A list holds several samples of one."""


@dataclass(frozen=True)
class Figure:
    name: str
    unit: str
    higher_is_better: bool = True
    ratio: float | None = None
    """How many times better than the best peer ours must be."""
    bound: float | None = None
    """The worst value that ours may have."""


def cost(name, unit, **goal):
    """A figure of which less is better."""
    return Figure(name, unit, higher_is_better=False, **goal)


@dataclass(frozen=True)
class Row:
    name: str
    about: str
    figures: Sequence[Figure]
    ours: Contender
    peers: Mapping[str, Contender] = field(default_factory=dict)
