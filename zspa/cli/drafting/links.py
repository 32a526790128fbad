"""Guesses `link()` for `learn`, which sees the sender's messages but not its foreign keys."""

from collections.abc import Sequence

from zspa.agent.config.settings import Receive
from zspa.bus.patterns import matches
from zspa.cli.drafting.identifiers import Relations, id_stem
from zspa.cli.drafting.mapping import Field, Link
from zspa.cli.drafting.names import singular, thing, words


class LinkGuesser:
    def __init__(
        self, relations: Relations, table: str, blocks: Sequence[Receive], sender: str, objects: Sequence[str]
    ) -> None:
        """`blocks` are those that the agent has already, and `objects` those that the sender is known to publish."""
        self._relations, self._table, self._sender = relations, table, sender
        self._blocks = blocks
        self._objects = list(objects) or [block.subject.partition(".")[0] for block in self._blocks]

    def guess(self, field: Field, own_object: str) -> Link | None:
        """For a field such as `CustomerId`, if it is clear into which table the sender's customers go."""
        stem = id_stem(field.name)
        if not stem or thing(stem) == thing(own_object):
            return None
        namesakes = [name for name in self._objects if singular(name) == singular(stem)]
        name = namesakes[0] if namesakes else "".join(map(str.capitalize, words(stem)))
        tables = {block.table for block in self._blocks if self._takes(block, name)}
        remark = ""
        if not tables:
            foreign_keys = self._relations.declared(self._table) + self._relations.undeclared(self._table)
            tables = {key.table for key in foreign_keys if thing(key.table) == thing(stem)}
            remark = f"rows wait until the sender's {name} records are received into {' or '.join(tables)}"
        if len(tables) != 1 or not tables <= self._relations.tables.keys():
            return None
        return Link((field,), name, name, (), tables.pop(), remark)

    def _takes(self, block: Receive, name: str) -> bool:
        if block.subject == "*":
            return thing(block.topic.rpartition("/")[2]) == thing(name)
        if self._sender:
            return matches(block.subject, f"{name}.{self._sender}")
        return block.subject.partition(".")[0] == name
