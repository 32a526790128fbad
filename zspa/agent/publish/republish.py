"""Publishing again what has been published: for a newcomer, or after somebody lost their memory."""

from collections.abc import Iterator

from zspa.agent.config.flows import Tracked
from zspa.agent.context import Context
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import Republication
from zspa.agent.model.record import Entry, Record
from zspa.agent.model.values import parse_json
from zspa.agent.model.versions import Version, author, join
from zspa.agent.publish.announce import Announcer


def order(ledger: Ledger, job: Republication) -> None:
    """It survives a restart, and equal orders that wait together are one."""
    ledger.state.republications[(repr(job),)].set(job)


def order_for_new_readers(context: Context) -> None:
    withheld = context.ledger.state.withheld
    for key, _ in withheld.items():
        domain, topic, *informed = key
        if set(context.domains.peers(domain, topic)) - set(informed):
            with context.ledger.transaction():
                order(context.ledger, Republication(f"{domain}/{topic}", only_withheld=True))
                withheld[key].clear()


def carry_out(context: Context) -> Iterator[int]:
    """Yields after each page."""
    orders = context.ledger.state.republications
    for key, job in orders.items():
        # An equal order that comes from now on has missed the first pages, so it must outlast this one.
        begun = orders["begun", repr(job)]
        with context.ledger.transaction():
            orders[key].clear()
            begun.set(job)
        for table in context.tables:
            if table.outflows and not (job.one_way if table.inflows else job.unsure):
                for records in context.ledger.records.pages(table.number):
                    _republish(context, table, job, records)
                    yield len(records)
        begun.clear()


def _republish(context: Context, table: Tracked, job: Republication, records: list[Record]) -> None:
    entry = Entry()
    announcer = Announcer(context, table, entry)
    announcer.only, announcer.unsure = job.routes, job.unsure
    edit = announcer.new_edit()
    for record in records:
        if record.moved_to or (job.only_withheld and not record.withheld):
            continue
        if job.stale and not table.append_only and _renew(table, record, edit, job.stale):
            entry.records[record.number] = record
        if not record.alive:
            announcer.delete(record)
        elif not record.displaced:
            announcer.row(record, parse_json(record.seen), "resync")
    context.ledger.write(entry)


def _renew(table: Tracked, record: Record, edit: Version, stale: tuple[int, int]) -> bool:
    """Where nobody else writes, all of a row is our word. Elsewhere a new version must not beat others' edits."""

    def is_stale(version: Version) -> bool:
        return author(version) == author(edit) and (not table.inflows or stale[0] < version[0][0] <= stale[1])

    if not record.alive:
        record.deleted = join(record.deleted, edit) if (renewed := is_stale(record.deleted)) else record.deleted
        return renewed
    columns = [column for column in table.exported if is_stale(record.version_of(column))]
    if columns:
        record.fields |= {column: join(record.version_of(column), edit) for column in columns}
        record.edits = join(record.edits, edit)
    return bool(columns)
