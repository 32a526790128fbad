"""Real engines on real SQLite files, joined by a bus that the test moves by hand."""

import json
import sqlite3
import tomllib
import uuid
from collections import Counter, deque
from contextlib import closing

from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.engine import Engine
from zspa.agent.ledger.ledger import Ledger
from zspa.agent.ledger.state import PeerNote
from zspa.agent.model.messages import PARTLY_APPLIED, ReceivedMessage
from zspa.agent.operations import conflicts, drift, held
from zspa.agent.operations.reports import Drift
from zspa.agent.runtime.kind import AgentKind

DOMAIN = "bus"


class Crash(BaseException):
    """The process dies here."""


class World:
    def __init__(self, folder):
        self.folder = folder
        self.members = {}
        self.topics = {}
        self.time = 1_800_000_000.0

    def add(self, name, schema, toml, connector=open_connector):
        member = self.members[name] = Member(self, name, connector)
        member.edit(schema)
        member.configure(toml)
        return member

    def publish(self, topic, body, subject="Thing.outsider"):
        """As a producer that is not an agent."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.topics.setdefault(topic, []).append(ReceivedMessage(str(uuid.uuid4()), subject, content, "outsider", None))

    def bodies(self, topic):
        return [json.loads(letter.body) for letter in self.topics.get(topic, [])]

    @property
    def traffic(self):
        return sum(map(len, self.topics.values()))

    def settle(self):
        """Rounds until one changes nothing."""
        for _ in range(30):
            steps = [member.look() + member.send() + member.receive() for member in self.members.values()]
            if not any(steps):
                return
        raise AssertionError("the agents never fall silent")

    def close(self):
        for member in self.members.values():
            member.stop()


class Member:
    def __init__(self, world, name, connector):
        self.world, self.name, self._connector = world, name, connector
        self.database = world.folder / f"{name}.db"
        self.ledger_file = world.folder / f"{name}.ledger"
        self.engine = None
        self.skew = 0
        self.cursors, self.completed, self.discarded = Counter(), Counter(), Counter()
        self.deferred, self.dead, self.notes = [], [], []

    def membership(self, domain):
        return DOMAIN, self.name

    def own_names(self):
        return [self.name]

    def peers(self, domain, topic):
        others = [member for member in self.world.members.values() if member is not self]
        return [other.name for other in others if any(need.topic == topic for need in other.settings.needs())]

    def configure(self, toml):
        self.settings = AgentKind.model_validate({"solution": f"sqlite:///{self.name}.db"} | tomllib.loads(toml))
        self.restart()

    def stop(self):
        if self.engine:
            self.engine.close()
        self.engine = None

    def restart(self):
        self.stop()
        solution = Solution(self.settings.solution, self.world.folder, self.name, time_zone=self.settings.time_zone)
        ledger = Ledger(self.ledger_file, lambda: self.world.time + self.skew)
        ledger._database.run("PRAGMA synchronous = OFF")
        self.engine = Engine(self.settings, ledger, self, self.world.folder, lambda: self._connector(solution))
        self._greeted = False

    def back_up(self):
        self.stop()
        backup = self.ledger_file.read_bytes()
        self.restart()
        return backup

    def replace_ledger(self, backup=b""):
        self.stop()
        self.ledger_file.write_bytes(backup)
        self.restart()

    def downgrade(self, sql, *parameters):
        """Give the ledger the layout of format 1, run a statement on it, and have the agent meet it."""
        self.stop()
        with closing(sqlite3.connect(self.ledger_file, isolation_level=None)) as ledger:
            ledger.executescript(
                "ALTER TABLE doubts DROP accepted; ALTER TABLE doubts DROP sent; "
                "ALTER TABLE names RENAME generation TO life; PRAGMA user_version = 1"
            )
            ledger.execute(sql, parameters)
        self.restart()

    def edit(self, script):
        self.world.time += 1
        with closing(sqlite3.connect(self.database)) as connection:
            connection.executescript(f"PRAGMA synchronous = OFF; {script}")

    def query(self, sql):
        with closing(sqlite3.connect(self.database)) as connection:
            return connection.execute(sql).fetchall()

    def held(self):
        return held.listing(self.engine.ledger)

    def rule(self, verdict, onto=None):
        return held.rule(self.engine, None, verdict == "release", onto)

    def conflicts(self):
        return conflicts.open_ones(self.engine.ledger)

    def drift(self, repair):
        deque(drift.find(self.engine, repair, found := Drift()), maxlen=0)
        return found

    def look(self):
        for table in self.engine.open().tables:
            if table.outflows:
                deque(self.engine.look(table), maxlen=0)
        return 0

    def send(self):
        engine, steps = self.engine, self._greet()
        notes, self.notes = self.notes, []
        for note in notes:
            engine.hear(note)
        deque(engine.republish(), maxlen=0)
        while shipment := engine.ledger.outbox.first(DOMAIN):
            letters = [
                ReceivedMessage(one.id, one.subject, one.body, self.name, self.name) for one in shipment.messages
            ]
            self.world.topics.setdefault(shipment.route.topic, []).extend(letters)
            engine.ledger.outbox.confirm(shipment)
            steps += 1
        for note in engine.notes_due(DOMAIN):
            self.world.members[note.peer].notes.append(PeerNote(DOMAIN, note.topic, self.name, note.kind, note.body))
            engine.note_sent(note)
            steps += 1
        return steps + len(notes)

    def receive(self, only=None, most=None):
        steps = self._greet()
        for topic in [only] if only else dict.fromkeys(block.topic for block in self.settings.receive):
            again = [letter for where, letter in self.deferred if where == topic]
            fresh = self.world.topics.get(topic, [])[self.cursors[topic] :][:most]
            if again or fresh:
                outcomes = self.engine.take(DOMAIN, topic, again + fresh, last_call=True)
                self.cursors[topic] += len(fresh)
                self.deferred = [pair for pair in self.deferred if pair[0] != topic]
                for letter, outcome in zip(again + fresh, outcomes, strict=True):
                    self._settle(topic, letter, outcome)
                    steps += outcome.fate != "waiting" or outcome is PARTLY_APPLIED or letter not in again
        return steps

    def replay(self):
        dead, self.dead = self.dead, []
        self.deferred += [(topic, letter) for topic, letter, _ in dead]

    @property
    def reasons(self):
        return [f"{outcome.reason}: {outcome.description.partition(' (record ')[0]}" for _, _, outcome in self.dead]

    def _settle(self, topic, letter, outcome):
        match outcome.fate:
            case "discarded":
                self.discarded[outcome.reason] += 1
            case "dead":
                self.dead.append((topic, letter, outcome))
            case "waiting" | "early":
                self.deferred.append((topic, letter))
            case _:
                self.completed[topic] += 1

    def _greet(self):
        if self._greeted:
            return 0
        deque(self.engine.check_memory(DOMAIN, dict(self.completed)), maxlen=0)
        self._greeted = True
        return 1


PEOPLE = "CREATE TABLE people (id INTEGER PRIMARY KEY, email TEXT, name TEXT, city TEXT);"


def publishes(topic, extra="", fields='["email", "name", "city"]'):
    return f'[[publish]]\nobject = "Person"\ntable = "people"\ntopic = "{topic}"\nfields = {fields}\n{extra}\n'


def receives(
    topic, extra="", columns='email = "email", name = "name", city = "city"', allow=("add", "update", "delete")
):
    block = f'[[receive]]\ntopic = "{topic}"\ntable = "people"\n'
    return f"{block}allow = {json.dumps(allow)}\nmap = {{ {columns} }}\n{extra}\n"


def people(member):
    return member.query("SELECT email, name, city FROM people ORDER BY 1, 2, 3")


def insert(*emails, name="N", city="C"):
    return "".join(
        f"INSERT INTO people (email, name, city) VALUES ('{email}', '{name}', '{city}');" for email in emails
    )


def tidying(assignment):
    """Triggers with which a solution corrects whatever is written to it."""
    body = f"BEGIN UPDATE people SET {assignment} WHERE id = NEW.id; END;"
    return "".join(f"CREATE TRIGGER tidy_{event} AFTER {event} ON people {body}" for event in ("insert", "update"))
