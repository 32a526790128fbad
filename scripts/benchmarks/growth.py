"""What a job costs at its full size, against a tenth of it."""

import math

from benchmarks.row import cost

MOST_GROWTH = 12
"""For ten times the job. What is beyond ten allows for noise, and for deeper trees."""


def growth_figures(units):
    """For each name and unit, the cost of the large job and its growth."""
    return [
        figure
        for name, unit in units.items()
        for figure in (cost(name, unit), cost(_growth_of(name), "x", bound=MOST_GROWTH))
    ]


def with_growth(small, large):
    """The values of those figures, from the costs of both jobs by name. A job lost in the noise gives no growth."""
    return large | {_growth_of(name): large[name] / small[name] if small[name] > 0 else math.nan for name in small}


def _growth_of(name):
    return f"{name}, against a tenth of the job"
