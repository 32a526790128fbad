"""All that an agent remembers besides its records, outbox, holds, doubts, conflicts and journal.

The first argument of each `Fact` is the name under which it is stored. To change one, or the shape of its value, takes
a migration.
"""

from typing import Any

import msgspec

from zspa.agent.ledger.database import Database
from zspa.agent.ledger.facts import Fact, Facts
from zspa.agent.model.record import Entry

PEER_SCHEMAS = "schemas"
_MOST_KEYS = 1000

TableNumber = int
Topic = str
"""As a block spells it, perhaps with its domain in front."""
PeerOnTopic = tuple[str, str, str]
"""A domain, a topic and a peer."""


class Sender(msgspec.Struct):
    domain: str
    name: str
    id: str | None
    local_name: str
    """Its name in our ledger. That differs where another solution, in another domain, has the same."""
    database: int = 0
    counters: dict[str, int] = {}
    """The highest that each topic has brought."""
    incarnations: dict[str, list[str]] = {}
    mentions: set[str] = set()
    """The solutions whose ids it has passed on."""


class PeerNote(msgspec.Struct, frozen=True):
    """A note with the domain that it is for, or from."""

    domain: str
    topic: str
    peer: str
    kind: str
    body: bytes = b""

    @property
    def key(self) -> tuple[str, str, str, str]:
        """A later one with the same key takes its place."""
        return self.domain, self.topic, self.peer, self.kind


class Republication(msgspec.Struct, frozen=True):
    routes: str = "*"
    """A pattern for DOMAIN/TOPIC."""
    only_withheld: bool = False
    unsure: bool = False
    """Only tables that are also received into, whose rows we may have had from the readers."""
    one_way: bool = False
    """Only the other tables."""
    stale: tuple[int, int] | None = None
    """Our counter has run through this range twice, so our edits need new versions."""


class Probe(msgspec.Struct, array_like=True):
    """One write, as the JSON of its key and of the row, or null, before and after."""

    key: bytes
    before: bytes
    after: bytes


class Intent(msgspec.Struct):
    table: int
    entry: Entry
    probes: list[Probe]
    added: list[str]
    """The ids of the records that get a row."""


class BadRowState(msgspec.Struct):
    """What the last listing of a table found wrong."""

    keys: set[str] = set()
    """Of the rows that are held, and of the records whose deletes are."""
    has_all_keys: bool = True
    wrong_keys: int = 0
    """How many rows had a key that was missing, damaged or shared."""
    checksum: int = 0
    """Of those rows, in any order."""
    must_place_again: bool = False
    """Some rows were held when `where` or `topic_by` changed, and have not been tried against it."""
    dismissed: set[bytes] = set()
    """The holds that a person has dropped. They stay out of sight for as long as they stay the same."""

    def add_key(self, key: str) -> None:
        if len(self.keys) < _MOST_KEYS:
            self.keys.add(key)
        else:
            self.has_all_keys = False


def _none() -> Any:
    return None


class State:
    def __init__(self, database: Database) -> None:
        # Who we are, and who sends to us.
        self.counter = Fact(database, "counter", int, int)
        self.database_epoch = Fact(database, "database", int, int)
        """0, or the counter at which the solution was last declared replaced."""
        self.senders = Fact[list[Sender]](database, "senders", list[Sender], list)

        # What the file said last time.
        self.publishing = Facts[TableNumber, list[str] | None](database, "publishing", list[str], _none)
        """The wording of the blocks against which all of a table's rows have been placed."""
        self.receiving = Facts[Topic, list[str] | None](database, "receiving", list[str], _none)
        self.proven_blocks = Fact[list[str]](database, "proven blocks", list[str], list)
        """The wording of every block with which the agent has last been at work."""
        self.tables_with_triggers = Fact[list[str]](database, "triggers", list[str], list)

        # Capture.
        self.trigger_mark = Facts[TableNumber, str | None](database, "mark", str, _none)
        self.last_listed = Facts[TableNumber, float](database, "listed", float, float)
        """For a table with triggers, when it was last listed whole."""
        self.bad_rows = Facts[TableNumber, BadRowState](database, "bad rows", BadRowState, BadRowState)
        self.never_listed = Facts[TableNumber, tuple[int, set[int]]](
            database, "never listed", tuple[int, set[int]], lambda: (0, set())
        )
        """The last record at the last listing, and the records that we added outside the listing's filter."""
        self.often_rewritten = Facts[TableNumber, bool](database, "rewrites", bool, bool)
        """A person has said that a change to most of this table was no replacement."""
        self.column_types = Facts[TableNumber, dict[str, str]](database, "types", dict[str, str], dict)
        """The declared types in which the table's values are spelled."""
        self.needs_respelling = Facts[TableNumber, bool](database, "respell", bool, bool)

        # What is to be published again.
        self.republications = Facts[tuple[str, ...], Republication](database, "republish", Republication, Republication)
        self.withheld = Facts[tuple[str, ...], bool](database, "withheld", bool, bool)
        """By domain, topic and the readers at the time: some change was not published, as they all had it."""
        self.stopped_topics = Facts[tuple[TableNumber, str], str](database, "stopped", str, str)
        """Their block was stopped while the table's other blocks went on."""

        # Receiving.
        self.intent = Fact[Intent | None](database, "intent", Intent, _none)
        self.first_came = Facts[tuple[str, str], int](database, "came", int, int)
        """By sender and id, the counter at which another producer's message first came, while it is unsettled."""
        self.is_correcting = Fact(database, "correcting", bool, bool)
        """Set from a person's `resync` until a receive block changes."""

        # Noticing a loss, and getting over it.
        self.completed = Facts[tuple[str, str], int](database, "completed", int, int)
        """By domain and topic. A domain that has counted more messages shows that the ledger was lost or restored."""
        self.domain_history = Facts[str, str | None](database, "history", str, _none)
        """It changes when a domain has lost messages that it had confirmed."""
        self.was_restored = Fact(database, "restored", bool, bool)
        self.backed_up_at = Fact(database, "backed up", int, int)
        """The counter at the backup from which this ledger comes."""
        self.sure_until = Fact(database, "sure until", int, int)
        """The counter up to which the ledger is known to be whole."""
        self.relearning = Facts[TableNumber, bool](database, "relearning", bool, bool)
        """The table has not been looked at since the ledger was restored."""
        self.relearned = Fact[tuple[int, int]](database, "relearned", tuple[int, int], lambda: (0, 0))
        """The counters between which capture took for our own edits what the ledger had only forgotten."""
        self.forgot_links = Facts[TableNumber, bool](database, "forgot", bool, bool)
        """The table may have rows for records that the ledger no longer knows."""
        self.caught_up = Facts[str, int](database, "caught-up", int, int)
        """By one of our incarnations, the counter that a peer has said we had used before it."""

        # What agents tell each other.
        self.unsent = Facts[tuple[str, str, str, str], PeerNote](database, "memo", PeerNote, _none)
        self.told_schemas = Facts[PeerOnTopic, bytes](database, "told", bytes, bytes)
        self.peer_schemas = Facts[PeerOnTopic, bytes](database, PEER_SCHEMAS, bytes, bytes)
        self.resync_wanted = Facts[Topic, Topic](database, "resync", str, str)
        """Its publishers are to be asked for everything, once one is trusted."""
        self.resync_asked = Facts[Topic, list[str]](database, "asked", list[str], list)
        """The peers that have been asked since the ledger was lost. Each that is trusted later is asked too."""
