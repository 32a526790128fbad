"""Which child rows must go and which must come, so that the unchanged ones stay."""

from collections import defaultdict
from itertools import chain

from zspa.agent.model.tables import Key, Row
from zspa.agent.model.values import same


def differences(present: list[Row], wanted: list[Row]) -> tuple[list[Row], list[Row]]:
    """Those of each that have no twin among the others."""
    # Values of one simple type are the same only if they are equal, which spares comparing each row with each.
    telling = [
        column
        for column in (wanted[0] if wanted else ())
        if all(column in child for child in wanted)
        and len(types := {type(row[column]) for row in chain(present, wanted)} - {type(None)}) == 1
        and types.isdisjoint((list, dict))
    ]
    alike: dict[Key, list[int]] = defaultdict(list)
    for place, child in enumerate(wanted):
        alike[tuple(child[column] for column in telling)].append(place)
    unwanted = []
    for row in present:
        places = alike[tuple(row[column] for column in telling)]
        twin = next((at for at in places if all(same(row[c], value) for c, value in wanted[at].items())), None)
        if twin is None:
            unwanted.append(row)
        else:
            places.remove(twin)
    return unwanted, [wanted[place] for place in sorted(chain.from_iterable(alike.values()))]
