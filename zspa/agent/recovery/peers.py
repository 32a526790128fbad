"""What agents tell each other besides records. These notes travel boxed, over the backplane."""

import hashlib
import logging
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec

from zspa.agent.config.flows import Outflow, Tracked
from zspa.agent.context import Context
from zspa.agent.ledger.senders import Behind
from zspa.agent.ledger.state import PeerNote, Republication
from zspa.agent.mapping.schemas import Schema
from zspa.agent.model.change import record_id, solution_of
from zspa.agent.model.record import Entry
from zspa.agent.publish import republish
from zspa.agent.publish.announce import own_names
from zspa.agent.receive.intake import Intake
from zspa.agent.receive.links import Links, linked_record
from zspa.errors import NotAdmitted
from zspa.trust.settings import split_topic

log = logging.getLogger(__name__)

_QUESTIONS_PER_NOTE = 500
_ASK_AGAIN_SECONDS = 300


class PeerNotes:
    def __init__(self, context: Context, intake: Intake) -> None:
        self._context, self._ledger, self._intake = context, context.ledger, intake
        self._state = context.ledger.state
        self._asked: dict[str, float] = {}
        self._told: set[tuple[str, str, str]] = set()

    def due(self, domain: str) -> list[PeerNote]:
        """What is to be sent. Each stays due until it is taken out of `State.unsent`."""
        for note in (*self._schemas(domain), *self._resyncs(domain), *self._behinds(), *self._questions(domain)):
            self._state.unsent[note.key].set(note)
        return [note for note in self._state.unsent.values() if note.domain == domain]

    def hear(self, note: PeerNote) -> None:
        try:
            match note.kind.partition(" ")[0]:
                case "resync":
                    republish.order(self._ledger, Republication(f"{note.domain}/{note.topic}"))
                    # It may have lost its ledger, and our schemas with it.
                    self._told.discard((note.domain, note.topic, note.peer))
                    self._state.told_schemas[note.domain, note.topic, note.peer].clear()
                case "schemas":
                    self._keep_schemas(note, msgspec.json.decode(note.body, type=dict[str, Schema]))
                case "behind":
                    self._catch_up(msgspec.json.decode(note.body, type=Behind))
                case "question":
                    self._answer(note, msgspec.json.decode(note.body, type=list[str]))
                case "answer":
                    self._learn(note, msgspec.json.decode(note.body, type=dict[str, list[str]]))
        except (msgspec.DecodeError, RecursionError) as error:
            log.warning("ignored a malformed note from %s: %s", note.peer, error)

    def _schemas(self, domain: str) -> Iterator[PeerNote]:
        topics: dict[str, list[tuple[str, Tracked, Outflow]]] = {}
        for table in self._context.tables:
            for outflow in table.outflows:
                with suppress(NotAdmitted):
                    label, member = self._context.domains.membership(outflow.block.domain)
                    for topic in outflow.block.topics if label == domain else ():
                        topics.setdefault(topic, []).append((f"{outflow.block.object}.{member}", table, outflow))
        for topic, published in topics.items():
            for peer in self._context.domains.peers(domain, topic):
                if (domain, topic, peer) not in self._told:
                    self._told.add((domain, topic, peer))
                    body = msgspec.json.encode({subject: table.schema(one.block) for subject, table, one in published})
                    if (told := self._state.told_schemas[domain, topic, peer]).get() != body:
                        yield PeerNote(domain, topic, peer, "schemas", body)
                        told.set(body)

    def _keep_schemas(self, note: PeerNote, schemas: dict[str, Schema]) -> None:
        own = {subject: schema for subject, schema in schemas.items() if subject.partition(".")[2] == note.peer}
        self._state.peer_schemas[note.domain, note.topic, note.peer].set(msgspec.json.encode(own))

    def _resyncs(self, domain: str) -> Iterator[PeerNote]:
        for wanted in self._state.resync_wanted.values():
            named, topic = split_topic(wanted)
            with suppress(NotAdmitted):
                if self._context.domains.membership(named)[0] == domain and (
                    peers := self._context.domains.peers(domain, topic)
                ):
                    yield from (PeerNote(domain, topic, peer, "resync") for peer in peers)
                    self._state.resync_wanted[wanted].clear()
        # After a restore, peers are trusted again one by one.
        for (wanted,), asked in self._state.resync_asked.items():
            named, topic = split_topic(wanted)
            with suppress(NotAdmitted):
                is_here = self._context.domains.membership(named)[0] == domain
                if is_here and (unasked := set(self._context.domains.peers(domain, topic)).difference(asked)):
                    yield from (PeerNote(domain, topic, peer, "resync") for peer in unasked)
                    self._state.resync_asked[wanted].set([*asked, *unasked])

    def _behinds(self) -> Iterator[PeerNote]:
        while self._context.senders.behind:
            route, behind = self._context.senders.behind.popitem()
            yield PeerNote(*route, "behind", msgspec.json.encode(behind))

    def _catch_up(self, behind: Behind) -> None:
        caught_up = self._state.caught_up[behind.incarnation]
        if self._ledger.counter.is_credible(behind.counter) and caught_up.get() < behind.counter:
            began = behind.incarnation.partition("-")[0]
            self._ledger.counter.witness(behind.counter)
            with self._ledger.transaction():
                stale = int(began) if began.isdecimal() else 0, behind.counter
                republish.order(self._ledger, Republication(stale=stale))
                caught_up.set(behind.counter)
                self._state.counter.set(self._ledger.counter.value)

    def _questions(self, domain: str) -> Iterator[PeerNote]:
        """A peer does not publish back what it had from us, so we may never have heard its key for that."""
        missing, now = self._intake.scope.missing, self._ledger.now()
        self._asked = {name: time for name, time in self._asked.items() if abs(now - time) < _ASK_AGAIN_SECONDS}
        for sender in self._context.senders.all.values() if missing else ():
            if sender.domain != domain:
                continue
            theirs = sorted(name for name in missing if solution_of(name) == sender.local_name)
            missing.difference_update(theirs)
            names = [name for name in theirs if name not in self._asked and not self._is_linked(name)]
            self._asked |= dict.fromkeys(names, now)
            for start in range(0, len(names) if sender.counters else 0, _QUESTIONS_PER_NOTE):
                body = msgspec.json.encode(
                    [name.partition("/")[2] for name in names[start : start + _QUESTIONS_PER_NOTE]]
                )
                yield PeerNote(domain, next(iter(sender.counters)), sender.name, f"question {_digest(body)}", body)

    def _is_linked(self, name: str) -> bool:
        return bool((record := linked_record(self._context, name)) and record.alive)

    def _answer(self, note: PeerNote, questions: list[str]) -> None:
        """Gives other solutions' ids for our keys, and no field."""
        member, answers = self._context.domains.membership(note.domain)[1], {}
        told = self._context.senders.audience(note.domain, member).told
        for kind, _, key in (question.partition("/") for question in questions[:_QUESTIONS_PER_NOTE]):
            for table in self._context.tables:
                record = self._ledger.records.keyed(table.number, [key]).get(key)
                if record and record.alive and kind in _kinds(table, told(record.names)):
                    name = record_id(member, self._context.database, kind, key, record.generation)
                    answers[name] = told([*record.names, *own_names(self._context, table, record)])
        if answers:
            body = msgspec.json.encode(answers)
            answer = PeerNote(note.domain, note.topic, note.peer, f"answer {_digest(body)}", body)
            self._state.unsent[answer.key].set(answer)

    def _learn(self, note: PeerNote, answers: dict[str, list[str]]) -> None:
        localise = self._context.senders.localise
        for table in self._context.tables:
            entry = Entry()
            links = Links(self._context, table, entry)
            for name, aliases in answers.items():
                records = links.named([localise(note.domain, alias) for alias in aliases])
                if records and solution_of(name) == note.peer:
                    links.remember(records[0], [localise(note.domain, name)])
                    entry.records[records[0].number] = records[0]
            self._ledger.write(entry)
            self._intake.applied += len(entry.records)


def ask_for_everything(context: Context, topic: str) -> None:
    """`topic` is as a receive block spells it. The request waits for its first trusted peer."""
    context.ledger.state.resync_wanted[topic].set(topic)


def _kinds(table: Tracked, names: Iterable[str]) -> list[str]:
    """What a peer may call a record that came to us from elsewhere."""
    theirs = [name.split("/")[1] for name in names if "/" in name]
    return [table.name, *table.objects, *theirs] if theirs else []


def _digest(body: bytes) -> str:
    return hashlib.blake2b(body, digest_size=6).hexdigest()
