"""`zspa-node learn`."""

import asyncio
import json
import tomllib
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

import click

from zspa.agent.config.settings import AgentSettings
from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.model.tables import Column, Row, Table
from zspa.cli.commands.command import with_operator
from zspa.cli.drafting.identifiers import Relations, id_stem, identifies
from zspa.cli.drafting.links import LinkGuesser
from zspa.cli.drafting.mapping import Field, Mapping, Source, propose
from zspa.cli.drafting.names import likely_keys, meaning, thing
from zspa.cli.drafting.samples import Samples, fields_of, inferred_schema
from zspa.cli.drafting.site import plain_name
from zspa.cli.drafting.text import Value, comment, receive_block, setting, switched_off
from zspa.cli.file.configuration import Configuration
from zspa.cli.output import json_option, show_json
from zspa.cli.reaching.delegate import Delegate
from zspa.cli.reaching.operator import Operator
from zspa.cli.terminal import inert, say, show
from zspa.errors import Invalid
from zspa.kinds.mistakes import suggest

_UNSEALED = "# accept_unsealed = true  # if the producer does not seal; any member of the topic can then write here"


@click.command()
@click.argument("files", nargs=-1, type=click.File("rb"), metavar="[SAMPLE]...")
@click.option("--agent", required=True, help="The agent that is to receive.")
@click.option("--table", required=True, help="The table of its solution to fill.")
@click.option("--topic", help="Where the messages come. Default: their publisher's, else the table's name.")
@click.option("--subject", help="Which messages to take. Without samples, uses the schema that a peer sent for it.")
@click.option("--write", is_flag=True, help="Add the block to the file, and save the schema beside it.")
@json_option
@with_operator
async def learn(
    operator: Operator,
    files: tuple[BinaryIO, ...],
    agent: str,
    table: str,
    topic: str | None,
    subject: str | None,
    write: bool,
    as_json: bool,
) -> None:
    """Propose a schema and a receive block from sample messages or a JSON Schema.

    A SAMPLE file has JSON objects, or what `tail --json` prints; - is standard input.
    """
    configuration = operator.configuration
    configuration.require(agent, "agent")
    samples, offered_on = (_read(files), None) if files else await _published(operator, agent, subject)
    topic = topic or offered_on
    subject = subject or (next(iter(samples.subjects)) if len(samples.subjects) == 1 else "")
    schema = samples.schemas[0] if samples.schemas else inferred_schema(samples.bodies)
    fields, name = fields_of(schema, samples.bodies), subject.partition(".")[0] or table
    agent_settings = configuration.settings(agent)
    assert isinstance(agent_settings, AgentSettings)
    solution = Solution(agent_settings.solution, configuration.file.parent, agent, agent_settings.options)
    relations = await asyncio.to_thread(_describe, solution, table, fields)
    target, key = relations.tables[table], _source_key(fields, name, samples.bodies)
    sent_objects = [one.partition(".")[0] for one in samples.other_subjects if _sender(one) == _sender(subject)]
    guesser = LinkGuesser(relations, table, agent_settings.receive, _sender(subject), sent_objects)
    links = [link for field in fields if (field.name,) != key and (link := guesser.guess(field, name))]
    source = Source(name, fields, key, tuple(links))
    if not (mapping := propose(source, table, target, relations)).fillings:
        names = ", ".join(field.name for field in fields[:20])
        say(f"No field is named like a column of {table}, so `map` is left to you. The fields: {names}")
    if not samples.schemas:
        schema["required"] = _required(source, mapping, samples.bodies)

    schema_file = f"{plain_name(table, 'table')}.schema.json"
    settings: dict[str, Value] = {"topic": topic or _topic(configuration, subject, table), "subject": subject}
    settings |= {"table": table, "source_key": [] if samples.from_agents else list(source.key)}
    hints = [setting("schema", schema_file)] if write else switched_off([setting("schema", schema_file, "as below")])
    hints += [] if target.key else ["# key = [...]  # the columns that tell the table's rows apart"]
    lines = receive_block(agent, settings, mapping, hints + ([] if samples.from_agents else [_UNSEALED]))
    lines += comment(f"Required, but not filled: {', '.join(mapping.lacking)}") if mapping.lacking else []
    lines += comment(f"Not used: {', '.join(mapping.unused)}") if mapping.unused else []
    if danger := _danger(table, target, mapping):
        lines = [*comment(f"Commented out, as {danger}."), *switched_off(lines)]
    block = "\n".join(lines)
    schema_text = inert(json.dumps(schema, indent=2, ensure_ascii=False))

    if mapping.lacking:
        say(f"Nothing fills {', '.join(mapping.lacking)}, which a new row needs; complete `map` or `defaults`.")
    if write:
        if danger:
            raise Invalid(f"nothing was written, as {danger}; run this without --write")
        if not mapping.fillings or not target.key:
            raise Invalid("the block would not work as it is, so nothing was written; run this without --write")
        _write(configuration.file, block, configuration.file.with_name(schema_file), schema_text)
    if as_json:
        expressions = {column: filling.expression for column, filling in mapping.fillings.items()}
        receive = {name: value for name, value in (settings | {"match": mapping.match}).items() if value}
        receive_json = receive | {"map": expressions}
        show_json({"schema": schema, "receive": receive_json, "required_unfilled": mapping.lacking, "toml": block})
    else:
        show(block if write else "\n".join([block, "", *switched_off(schema_text.split("\n"))]))


def _danger(name: str, table: Table, mapping: Mapping) -> str | None:
    """Why the block must not be run as it is."""
    if table.is_view:
        return f"{name} is a view"
    if unfilled_key := [column for column in table.key if column in mapping.lacking]:
        # SQLite would number a key that refers to another table, and so attach the row to any record there.
        return f"nothing fills the key {', '.join(unfilled_key)}"
    return None


def _sender(subject: str) -> str:
    return subject.partition(".")[2]


def _read(files: tuple[BinaryIO, ...]) -> Samples:
    samples = Samples()
    for file in files:
        samples.read(file)
    if len(samples.schemas) > 1:
        raise Invalid(f"the samples hold {len(samples.schemas)} schemas; give one")
    if not samples.schemas and not samples.bodies:
        raise Invalid(f"{files[0].name} is empty, or has only deletes; give some messages with their fields")
    return samples


async def _published(operator: Operator, agent: str, subject: str | None) -> tuple[Samples, str | None]:
    """With its topic as the file would spell it, unless the peer has named a pattern."""
    from zspa.agent.runtime.actor import Agent

    reached = await operator.reach(agent)
    offers = {offer.subject: offer for offer in await reached.ask(Agent.offers)}
    subject = subject or (next(iter(offers)) if len(offers) == 1 else "")
    if not (offer := offers.get(subject)):
        lack = f"{agent} has none yet: pair it with a publisher, and let both run, such as by `zspa-node run --once`"
        fix = suggest(subject, offers) if offers else lack
        raise Invalid(f"give sample files, or the --subject of a published schema; {fix}")
    has_several = len(await reached.ask(Delegate.domains)) > 1
    topic = f"{offer.domain}/{offer.topic}" if has_several else offer.topic
    samples = Samples(schemas=[offer.schema], subjects={subject}, other_subjects=list(offers), from_agents=True)
    return samples, None if "*" in topic else topic


def _describe(solution: Solution, name: str, fields: list[Field]) -> Relations:
    """The table and those that it may refer to. Of the others only the names matter."""
    # Not through the agent, which may not start until it has the very block that is being learnt.
    with closing(open_connector(solution)) as connector:
        names = connector.tables()
        if (table := connector.describe(name)) is None:
            raise Invalid(f"the solution of {solution.agent} has no table {name!r}; {suggest(name, names)}")
        if not table.columns:
            table = Table({field.name: Column() for field in fields}, table.key, open=True)
        tables = dict.fromkeys(names, Table()) | {name: table}
        parents = {key.table for key in Relations(tables).declared(name)}
        stems = {thing(id_stem(column) or column) for column in table.columns}
        parents |= {other for other in names if thing(other) in stems}
        for parent in parents - {name}:
            tables[parent] = connector.describe(parent) or Table()
    return Relations(tables)


def _source_key(fields: list[Field], name: str, bodies: list[Row]) -> tuple[str, ...]:
    keys = likely_keys((field.name for field in fields if len(field.path) == 1), name)
    # The lines of different orders may share a SKU, and would overwrite each other.
    keys = [key for key in keys if meaning(key, name) != "sku" or identifies(key, name)]
    return tuple(key for key in keys if all(body.get(key) is not None for body in bodies))[:1]


def _required(source: Source, mapping: Mapping, bodies: list[Row]) -> list[str]:
    """Only what identifies a record, as a message may carry just the fields that changed."""
    matched = [field.path[0] for column in mapping.match for field in mapping.fillings[column].fields]
    return [name for name in source.key or dict.fromkeys(matched) if all(name in body for body in bodies)]


def _topic(configuration: Configuration, subject: str, table: str) -> str:
    kind, _, sender = subject.partition(".")
    settings = configuration.settings(sender) if sender in configuration.kinds else None
    blocks = settings.publish if isinstance(settings, AgentSettings) else []
    return next((b.topic for b in blocks if b.object == kind and b.topic), plain_name(table, "records").lower())


def _write(file: Path, block: str, schema_file: Path, schema: str) -> None:
    addition = f"\n{block}\n"
    try:
        tomllib.loads(file.read_text("utf-8-sig") + addition)
    except tomllib.TOMLDecodeError:
        raise Invalid(f"{file} has its blocks inline; run this without --write, and copy the block") from None
    if schema_file.exists():
        raise Invalid(f"{schema_file} exists already; move it away, or run this without --write")
    schema_file.write_text(schema + "\n", "utf-8")
    with file.open("a", encoding="utf-8") as stream:
        stream.write(addition)
    say(f"Added the block to {file}, and wrote {schema_file}.")
