"""Writes the messages that tell of a record, and puts them in the outbox."""

from collections.abc import Set
from typing import Literal

import msgspec

from zspa.agent.config.flows import Outflow, Tracked, outflow_name
from zspa.agent.config.settings import Publish
from zspa.agent.context import Context
from zspa.agent.ledger.senders import Audience
from zspa.agent.model.change import FORMAT, JUST_MADE, Change, record_id, with_change
from zspa.agent.model.record import Entry, Hold, Parcel, Record, Route
from zspa.agent.model.tables import Row
from zspa.agent.model.values import decode, encode, jsonable
from zspa.agent.model.versions import NEVER, Version, join
from zspa.bus.message import Message
from zspa.bus.patterns import matches
from zspa.errors import Invalid

UNPUBLISHABLE = "unpublishable"


class _Outlet(msgspec.Struct):
    """A publish block, with what its domain knows us and others by."""

    flow: Outflow
    kind: str
    domain: str
    member: str
    subject: str
    audience: Audience

    @staticmethod
    def of(context: Context, flow: Outflow) -> "_Outlet":
        block = flow.block
        domain, member = context.domains.membership(block.domain)
        audience = context.senders.audience(domain, member, block.share_ids)
        return _Outlet(flow, block.object, domain, member, f"{block.object}.{member}", audience)


class Announcer:
    """For one table, into one ledger entry."""

    def __init__(self, context: Context, table: Tracked, entry: Entry) -> None:
        self.unsure = False
        self.only = "*"
        """A pattern for the DOMAIN/TOPIC to write to."""
        self._context, self._table, self._entry = context, table, entry
        self._outlets = [_Outlet.of(context, one) for one in table.outflows]
        is_fixed = not any(one.where or one.topic_by for one in table.outflows)
        self._fixed_topics = {one.name: one.topic for one in table.outflows if is_fixed}
        self._stopped = [outflow_name(one.block) for one in table.stoppages if isinstance(one.block, Publish)]
        self._parcels: dict[tuple[str, str, bool], Parcel] = {}
        self._peers: dict[tuple[str, str], set[str]] = {}
        self._stuck = context.ledger.holds.names(table.number, UNPUBLISHABLE)
        # A row that is new to a restored ledger may have been published since the backup.
        is_relearning = context.ledger.state.relearning[table.number].get()
        self._first: Literal["add", "resync"] = "resync" if is_relearning else "add"

    def new_edit(self) -> Version:
        return ((self._context.ledger.counter.tick(), self._context.writer(self._table)),)

    def _topics_for(self, record: Record) -> dict[str, str]:
        """Where each block puts the record now."""
        row = decode(record.seen)
        return {one.name: topic for one in self._table.outflows if (topic := one.topic_for(row))}

    def row(
        self,
        record: Record,
        row: Row,
        action: Literal["update", "resync"] = "update",
        changed: Set[str] | None = None,
        via: str = "",
        informed: Set[str] = frozenset(),
    ) -> None:
        """Tell of a living record, whose `seen` is the encoding of `row`.

        A block stays silent if none of its fields has `changed`, or if all of its readers are `informed`.
        """
        try:
            topics = record.topics if action == "resync" else self._fixed_topics or self._topics_for(record)
        except Invalid as error:
            self._entry.holds.append(Hold(self._table.number, UNPUBLISHABLE, record.key, f"row {record.key}: {error}"))
            return
        if record.key in self._stuck and action != "resync":
            self._entry.settled.append((self._table.number, record.key))
            changed = None
        if self._table.append_only:
            topics = topics | record.topics
        elif self._stopped:
            # The record has not left a block that is stopped, whose readers will get it again.
            topics = {name: record.topics[name] for name in self._stopped if name in record.topics} | topics
        before, record.topics = record.topics, topics
        if before and any(topics.get(name) != topic for name, topic in before.items()):
            self._withdraw(record, {name: t for name, t in before.items() if topics.get(name) != t}, via, informed)
            changed = None
        for outlet in self._outlets:
            flow = outlet.flow
            topic = topics.get(flow.name)
            is_new = before.get(flow.name) != topic
            if topic and (is_new or changed is None or not changed.isdisjoint(flow.fields)):
                if informed and self._all_know(outlet.domain, topic, informed):
                    record.withheld = True
                    continue
                said = self._first if is_new and action == "update" else action
                is_all = flow.exported.issuperset(row)
                fields = record.seen if is_all else encode({name: row[name] for name in flow.fields if name in row})
                self._post(record, outlet, topic, with_change(fields, self._change(record, outlet, said, via)))

    def delete(self, record: Record, via: str = "", informed: Set[str] = frozenset()) -> None:
        if record.key in self._stuck and not record.displaced:
            self._entry.settled.append((self._table.number, record.key))
        # A delete that overtook its add has no row, but others may have had that add by another way.
        anywhere = {one.name: one.topic for one in self._table.outflows if not (record.typed_key or one.topic_by)}
        self._deletes(record, record.deleted, record.topics | anywhere, via, informed)

    def _withdraw(self, record: Record, topics: dict[str, str], via: str, informed: Set[str]) -> None:
        """The record lives on here, so it gets an edit beyond the delete, in case a peer passes that back."""
        record.edits = join(record.edits, self.new_edit())
        self._deletes(record, record.edits, topics, via, informed)
        record.edits = join(record.edits, self.new_edit())

    def _deletes(self, record: Record, deleted: Version, topics: dict[str, str], via: str, informed: Set[str]) -> None:
        for outlet in self._outlets:
            if not (topic := topics.get(outlet.flow.name)):
                continue
            if informed and self._all_know(outlet.domain, topic, informed):
                record.withheld = True
                continue
            change = self._change(record, outlet, "delete", via)
            change.version, change.fields, change.edits, change.deleted = NEVER, {}, None, deleted
            key = dict(zip(self._table.selection.key, jsonable(record.key_values()), strict=False))
            self._post(record, outlet, topic, with_change(encode(key), change))

    def _all_know(self, domain: str, topic: str, informed: Set[str]) -> bool:
        if (domain, topic) not in self._peers:
            self._peers[domain, topic] = set(self._context.domains.peers(domain, topic))
        if not (peers := self._peers[domain, topic]) or not peers <= informed:
            return False
        # So that it is published after all when the topic gains a reader.
        self._context.ledger.state.withheld[domain, topic, *sorted(peers)].set_with(self._entry, True)
        return True

    def _change(
        self, record: Record, outlet: _Outlet, action: Literal["add", "update", "delete", "resync"], via: str
    ) -> Change:
        context = self._context
        counter, fields = context.ledger.counter.value, record.fields
        change = Change(
            FORMAT,
            action,
            record_id(outlet.member, context.database, outlet.kind, record.key, record.generation),
            context.incarnation,
            counter,
            JUST_MADE if record.version == ((counter, outlet.member),) else record.version,
            fields and {field: fields[field] for field in outlet.flow.fields if field in fields},
            None if record.edits == record.version else record.edits,
            record.deleted,
            record.names,
            via,
            self._table.append_only,
            self.unsure,
            time_zone=self._table.time_zone,
        )
        if len(self._outlets) > 1:
            change.aliases += tuple([name for name in own_names(context, self._table, record) if name != change.id])
        if change.aliases:
            change.aliases = outlet.audience.told(change.aliases)
        return change

    def _post(self, record: Record, outlet: _Outlet, topic: str, body: bytes) -> None:
        if self.only != "*" and not matches(self.only, f"{outlet.domain}/{topic}"):
            return
        route = outlet.domain, topic, outlet.flow.block.seal
        if not (parcel := self._parcels.get(route)):
            parcel = self._parcels[route] = Parcel(Route(*route), self._table.number)
            self._entry.parcels.append(parcel)
        # No ordering key: versions make any order safe, and with one, a message that waits would block its correction.
        parcel.messages.append(Message(body, outlet.subject))
        parcel.keys.append(record.key)


def own_names(context: Context, table: Tracked, record: Record) -> list[str]:
    """Our ids for a record: one for each name under which its table is published."""
    names = [(context.domains.membership(one.block.domain)[1], one.block.object) for one in table.outflows]
    return [
        record_id(member, context.database, kind, record.key, record.generation)
        for member, kind in dict.fromkeys(names)
    ]
