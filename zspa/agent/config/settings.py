"""The table `[agent.NAME]`."""

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from zspa.bus.names import BACKPLANE, check_name
from zspa.kinds.mistakes import WrongSetting, suggest
from zspa.kinds.settings import Duration, Settings
from zspa.kinds.site import Need, Place
from zspa.trust.settings import TrustingSettings, split_topic

if TYPE_CHECKING:
    from zspa.agent.connectors.base import Solution
    from zspa.agent.mapping.expressions import Expression

Action = Literal["add", "update", "delete"]


def _parsed(source: str) -> "Expression":
    from zspa.agent.mapping.expressions import Expression

    return Expression(source)


def _check_topic(text: str, *, pattern: bool = False) -> str:
    if check_name("topic", split_topic(text)[1], pattern=pattern) == BACKPLANE:
        raise ValueError(f"{BACKPLANE!r} is where agents pair; choose another name")
    return text


def _check_object(name: str) -> str:
    if "." in check_name("published object", name):
        raise ValueError("a dot parts the object from the solution in a subject; leave it out")
    return name


def _check_zone(name: str) -> str:
    from zspa.agent.mapping.times import zone_named

    zone_named(name)
    return name


def _check_field(name: str) -> str:
    if name in ("$change", "$bytes", "$exact"):
        raise ValueError(f"messages use the name {name!r} themselves; rename the column, or publish a view that does")
    return name


def _has_in_order(text: str, parts: list[str]) -> bool:
    for part in parts:
        _, found, text = text.partition(part)
        if not found:
            return False
    return True


Source = Annotated[str, AfterValidator(lambda source: _parsed(source).source)]
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Fields = Annotated[Names, AfterValidator(lambda names: list(map(_check_field, names)))]
Filled = Field(min_length=1)


class PublishedChildren(Settings):
    table: str
    on: Annotated[Names, Filled]
    fields: Annotated[Fields, Filled]


class ReceivedChildren(Settings):
    table: str
    on: Annotated[Names, Filled]
    map: Annotated[dict[str, Source], Filled]


class Publish(Settings):
    object: Annotated[str, AfterValidator(_check_object)]
    topic: Annotated[str, AfterValidator(lambda text: _check_topic(text, pattern=True))] | None = None
    table: str | None = None
    key: Names = Field(default_factory=list)
    fields: Fields
    where: Source | None = None
    topic_by: Source | None = None
    append_only: bool = False
    seal: bool = True
    share_ids: bool = False
    capture: Literal["compare", "triggers"] = "compare"
    children: dict[str, PublishedChildren] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _has_a_topic(self) -> Self:
        if not self.topic_by and (not self.topic or "*" in self.topic):
            raise WrongSetting(("topic",), 'name one topic, as in topic = "customers", or add topic_by')
        return self

    @property
    def table_name(self) -> str:
        return self.table or self.object

    @property
    def domain(self) -> str | None:
        return split_topic(self.topic or "")[0]

    @property
    def topics(self) -> list[str]:
        """Patterns for the topics that its records can go to."""
        named = [split_topic(self.topic)[1]] if self.topic else []
        if not self.topic_by or any("*" in topic for topic in named):
            return named
        return [*named, _parsed(self.topic_by).pattern]


class Receive(Settings):
    topic: Annotated[str, AfterValidator(_check_topic)]
    subject: str = "*"
    table: str
    key: Names = Field(default_factory=list)
    map: Annotated[dict[str, Source], Filled]
    defaults: dict[str, Any] = Field(default_factory=dict)
    match: Names = Field(default_factory=list)
    allow: list[Action] = Field(default=["add", "update"])
    schema_file: str | None = Field(default=None, alias="schema")
    when: Source | None = None
    add_when: Source | None = None
    update_when: Source | None = None
    delete_when: Source | None = None
    source_key: Names = Field(default_factory=list)
    accept_unsealed: bool = False
    owner: dict[str, str] = Field(default_factory=dict)
    add_only: Names = Field(default_factory=list)
    children: dict[str, ReceivedChildren] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _fits_its_map(self) -> Self:
        written = [*self.map, *self.children]
        for setting, known in ("match", list(self.map)), ("owner", written), ("add_only", written):
            for column in getattr(self, setting):
                if column not in known:
                    raise WrongSetting((setting,), f"{column!r} is not a column of `map`; {suggest(column, known)}")
        if self.delete_when and "delete" not in self.allow:
            raise WrongSetting(("allow",), 'delete_when needs allow = ["add", "update", "delete"]')
        return self


class AgentSettings(TrustingSettings):
    solution: Annotated[str, Filled] = Field(repr=False)
    options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The connector's own settings."""
    poll: Duration = 1.0
    hold_deletes: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of a table's rows that may vanish before a person is asked. The default depends on the solution."""
    time_zone: Annotated[str, AfterValidator(_check_zone)] | None = None
    """That of the solution's times which have none. The default is the database's own."""
    lookups: dict[str, dict[str, Any]] = Field(default_factory=dict)
    publish: list[Publish] = Field(default_factory=list)
    receive: list[Receive] = Field(default_factory=list)

    @model_validator(mode="after")
    def _objects_are_distinct(self) -> Self:
        tables: dict[str, str] = {}
        for position, block in enumerate(self.publish):
            if tables.setdefault(block.object, block.table_name) != block.table_name:
                fix = f"{block.object!r} already names the rows of {tables[block.object]!r}; choose another name"
                raise WrongSetting(("publish", position, "object"), fix)
        return self

    def needs(self) -> list[Need]:
        published = [Need("publish", topic, block.domain) for block in self.publish for topic in block.topics]
        routes = [split_topic(block.topic) for block in self.receive]
        received = [Need("subscribe", topic, domain) for domain, topic in routes]
        return list(dict.fromkeys(published + received))

    def needs_trust(self, need: Need) -> bool:
        if need.right == "publish":
            return any(one.seal and one.domain == need.domain and need.topic in one.topics for one in self.publish)
        route = need.domain, need.topic
        return any(split_topic(block.topic) == route and not block.accept_unsealed for block in self.receive)

    def wording(self, block: Publish | Receive) -> str:
        """What to remember of a block, and of the lookup tables that it names, to tell later whether they changed."""
        return "".join(self._wording_parts(block))

    def is_unchanged(self, block: Publish | Receive, earlier: Iterable[str]) -> bool:
        """Whether one of some earlier wordings is this block's. It may have further lookup tables."""
        text, *lookups = self._wording_parts(block)
        return any(one.startswith(text) and _has_in_order(one[len(text) :], lookups) for one in earlier)

    def _wording_parts(self, block: Publish | Receive) -> list[str]:
        # Without defaults, so that a setting which a new release adds changes no block.
        said = block.model_dump_json(exclude_defaults=True)
        # Any table whose name occurs counts. One too many costs only a needless republication when it changes.
        lookups = [repr(sorted(table.items())) for name, table in self.lookups.items() if name in said]
        return [json.dumps(json.loads(said), sort_keys=True), *lookups]

    @property
    def table_names(self) -> list[str]:
        return list(dict.fromkeys([*(one.table_name for one in self.publish), *(one.table for one in self.receive)]))

    def solution_at(self, place: Place) -> "Solution":
        from zspa.agent.connectors.base import Solution

        published = frozenset(block.table_name for block in self.publish)
        return Solution(self.solution, place.site.base, place.name, self.options, published, self.time_zone)
