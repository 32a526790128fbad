"""Messages that are safe in the ledger, and not yet confirmed by their domain."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing

import msgspec

from zspa.agent.ledger.database import Database
from zspa.agent.ledger.holds import Holds
from zspa.agent.ledger.journal import Journal
from zspa.agent.model.record import Hold, Parcel, Route, pack
from zspa.bus.message import Message

TOO_LARGE = "too large"
_SHIPMENT_PARCELS = 8
_SHIPMENT_BYTES = 4_000_000
_unpack = msgspec.msgpack.Decoder(Parcel).decode


class Backlog(msgspec.Struct, frozen=True):
    domain: str
    topic: str
    messages: int
    oldest_seconds: float


class Shipment(msgspec.Struct, frozen=True):
    """Parcels that follow each other on one route, by their numbers."""

    route: Route
    parcels: dict[int, Parcel]

    @property
    def messages(self) -> list[Message]:
        return [message for parcel in self.parcels.values() for message in parcel.messages]


class Outbox:
    def __init__(self, database: Database, holds: Holds, journal: Journal) -> None:
        self._database, self._holds, self._journal = database, holds, journal

    def add(self, parcels: Sequence[Parcel]) -> None:
        now = self._database.now()
        self._database.run_many(
            "INSERT INTO outbox VALUES (NULL, ?, ?, ?, ?, ?)",
            [(one.route.domain, one.route.topic, len(one.messages), now, pack(one)) for one in parcels],
        )

    def first(self, domain: str, except_topics: Collection[str] = ()) -> Shipment | None:
        """Several parcels at once, or sending would fall behind a capture, with which it takes turns."""
        others = f"topic NOT IN ({','.join('?' * len(except_topics))})"
        sql = f"SELECT id, parcel FROM outbox NOT INDEXED WHERE domain = ? AND {others} ORDER BY id LIMIT ?"
        shipment, size = None, 0
        with closing(self._database.run(sql, domain, *except_topics, _SHIPMENT_PARCELS)) as rows:
            for number, packed in rows:
                parcel, size = _unpack(packed), size + len(packed)
                if shipment and (parcel.route != shipment.route or size > _SHIPMENT_BYTES):
                    break
                shipment = shipment or Shipment(parcel.route, {})
                shipment.parcels[number] = parcel
        return shipment

    def parcels(self) -> Iterator[Parcel]:
        return (_unpack(parcel) for (parcel,) in self._database.run("SELECT parcel FROM outbox ORDER BY id"))

    def discard(self, tables: Collection[int]) -> None:
        rows = self._database.run("SELECT id, parcel FROM outbox")
        numbers = [(number,) for number, parcel in rows if _unpack(parcel).table in tables]
        self._database.run_many("DELETE FROM outbox WHERE id = ?", numbers)

    def confirm(self, shipment: Shipment) -> None:
        with self._database.transaction():
            for number, parcel in shipment.parcels.items():
                self._database.run("DELETE FROM outbox WHERE id = ?", number)
                self._journal.add({(parcel.table, "published", parcel.route.topic): parcel.keys})

    def set_largest_aside(self, shipment: Shipment, why: str) -> None:
        """Hold the message that the domain will not take, so that the rest can go."""
        _, number, position = max(
            (len(message.body), number, position)
            for number, parcel in shipment.parcels.items()
            for position, message in enumerate(parcel.messages)
        )
        parcel = shipment.parcels[number]
        key = parcel.keys.pop(position)
        alone = Parcel(parcel.route, parcel.table, [parcel.messages.pop(position)], [key])
        with self._database.transaction():
            self._database.run(
                "UPDATE outbox SET count = ?, parcel = ? WHERE id = ?", len(parcel.keys), pack(parcel), number
            )
            self._holds.add([Hold(parcel.table, TOO_LARGE, key, f"row {key}: {why}", pack(alone))])

    def put_back(self, hold: Hold) -> None:
        self.add([_unpack(hold.content)])

    def backlogs(self) -> list[Backlog]:
        rows = self._database.run("SELECT domain, topic, sum(count), min(time) FROM outbox GROUP BY 1, 2")
        now = self._database.now()
        return [Backlog(domain, topic, count, max(0, now - time)) for domain, topic, count, time in rows]
