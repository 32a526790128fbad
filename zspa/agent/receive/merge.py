"""The rules by which a received change meets what an agent knows. Every agent comes to the same result."""

from collections.abc import Callable
from typing import Any

import msgspec

from zspa.agent.config.flows import Inflow
from zspa.agent.mapping.expressions import ABSENT
from zspa.agent.mapping.map import Target
from zspa.agent.model.change import Change, solution_of
from zspa.agent.model.record import Conflict, Record
from zspa.agent.model.tables import Row
from zspa.agent.model.values import decode, same, to_stored
from zspa.agent.model.versions import NEVER, Version, author, counter_of, covers, overruling


class LocalSolution(msgspec.Struct, frozen=True):
    """The merging agent."""

    name: str
    relearned: tuple[int, int] = (0, 0)
    """The counters between which it took for its own edits what a lost or restored ledger had forgotten."""
    backed_up: int = 0
    """The counter at the backup from which its ledger comes. What was written before that is older than those edits."""
    edit: Version = NEVER
    """The version for what is found to have been done in its solution. Empty if the table is not published."""
    is_correcting: bool = False


class Merge(msgspec.Struct):
    values: Row = {}
    """What wins over the row's values."""
    versions: dict[str, Version] = {}
    conflicts: list[Conflict] = []
    overruled: bool = False
    """A winner was chosen against the fixed order, which others cannot know unless they are told."""


def merge(
    inflow: Inflow, record: Record, row: Row, change: Change, value_of: Callable[[Target], Any], us: LocalSolution
) -> Merge:
    """Compares column by column. Only expressions whose fields have news are evaluated."""
    result, published, received = Merge(), inflow.table.published, decode(record.received)
    for column, target in inflow.map.targets.items():
        if column in inflow.block.add_only:
            continue
        theirs = target.version(change)
        mine = record.version_of(column) if column in published or column in received else None
        again = change.action == "resync" and column not in published and _is_current(change, target, mine, theirs)
        if column in published and mine == theirs and _is_correction(change, theirs, row.get(column), us):
            # The same version with another value: it was stored wrongly, as when an earlier release rounded it.
            value = value_of(target)
            is_default = value is None and column in inflow.defaults
            if value is not ABSENT and not is_default and not same(value, row.get(column)):
                result.values[column], result.versions[column] = value, theirs
            continue
        if mine is not None and not again and (covers(mine, theirs) or _is_echo(record, theirs, us)):
            continue
        if (value := value_of(target)) is ABSENT:
            continue
        if again and value is None and received[column] is not None:
            # A null that became a default when the row was added stays that.
            value = inflow.defaults.get(column)
        if again and mine == theirs and same(value, received[column]):
            continue
        if mine is None or again or covers(theirs, mine):
            result.values[column], result.versions[column] = value, theirs
        elif same(value, row.get(column)):
            result.versions[column] = max(mine, theirs)
        else:
            preferred = _preferred(mine, theirs, inflow.block.owner.get(column), change, us)
            _clash(result, record, column, (mine, row.get(column)), (theirs, value), preferred)
    return result


def _is_correction(change: Change, theirs: Version, ours: Any, us: LocalSolution) -> bool:
    """Whether a value answers a person's `resync`, and comes from the solution in which it was entered.

    A value that was taken for a blank, as JSON's null once was, has no author. It may still fill a null.
    """
    is_original = author(theirs) == solution_of(change.id) if theirs else ours is None
    return us.is_correcting and change.action == "resync" and is_original


def _is_current(change: Change, target: Target, mine: Version | None, theirs: Version) -> bool:
    """After a change to the map, the same version gives another value, or the column reads fields of older ones."""
    if mine is None or mine == theirs:
        return mine is not None
    is_blank = not theirs and target.reads != ()
    return covers(mine, theirs) and covers(change.edits or change.version, mine) and not is_blank


def _is_echo(record: Record, theirs: Version, us: LocalSolution) -> bool:
    """Our own edit, back from a solution that joins fields into one column, looks newer than each of those."""
    is_ours = author(theirs) == us.name and covers(record.edits, theirs)
    return is_ours and any(theirs[0] in own for own in (record.version, *record.fields.values()))


def _preferred(mine: Version, theirs: Version, owner: str | None, change: Change, us: LocalSolution) -> Version:
    """The winner of two edits that did not know of each other."""
    if owner and counter_of(mine, owner) != counter_of(theirs, owner):
        return max(mine, theirs, key=lambda version: counter_of(version, owner))
    is_relearned = author(mine) == us.name and us.relearned[0] < mine[0][0] <= us.relearned[1]
    is_their_latest = change.action == "update" and change.edits is not None and theirs[0] == change.edits[0]
    return theirs if is_relearned and is_their_latest and change.counter > us.backed_up else max(mine, theirs)


def _clash(
    result: Merge, record: Record, column: str, mine: tuple[Version, Any], theirs: tuple[Version, Any], winner: Version
) -> None:
    (_, kept), (loser, lost) = (mine, theirs) if winner == mine[0] else (theirs, mine)
    if winner != mine[0]:
        result.values[column], result.versions[column] = kept, winner
    if winner < loser:
        result.versions[column], result.overruled = overruling(winner, loser), True
    kept, lost = to_stored(kept).decode(), to_stored(lost).decode()
    result.conflicts.append(
        Conflict(record.table, record.number, column, kept, lost, author(winner), author(loser), loser)
    )


def lost_delete(record: Record, edits: Version, deleted: Version) -> Conflict:
    editor = next(writer for counter, writer in edits if counter > counter_of(deleted, writer))
    return Conflict(record.table, record.number, "", '"edited"', '"deleted"', editor, author(deleted), deleted)
