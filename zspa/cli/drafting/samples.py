"""Reads sample messages and JSON Schemas, and infers a schema from samples."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, BinaryIO

import msgspec
import webencodings
from genson import SchemaBuilder

from zspa.agent.mapping.schemas import Schema
from zspa.agent.model.change import MEMBER
from zspa.agent.model.tables import Kind, Row
from zspa.cli.drafting.identifiers import Profile, profile_of
from zspa.cli.drafting.mapping import Field
from zspa.errors import Invalid

MAX_BYTES = 16 * 2**20
MAX_FIELDS = 2000
_DEPTH = 4
_KEPT_SAMPLES = 1000
_NOT_SPACE = re.compile(r"\S")
_KINDS: dict[str, Kind] = {"date": "date", "date-time": "datetime", "integer": "integer", "number": "decimal"}


class Samples(msgspec.Struct):
    bodies: list[Row] = []
    schemas: list[Schema] = []
    subjects: set[str] = set()
    other_subjects: list[str] = []
    """Those that peers are known to publish."""
    from_agents: bool = False

    def read(self, file: BinaryIO) -> None:
        """An object, an array of them, one on each line, what `tail --json` prints, or a JSON Schema."""
        try:
            for document in _documents(file):
                for item in document if isinstance(document, list) else [document]:
                    self._take(item)
        except UnicodeDecodeError:
            raise Invalid(f"{file.name} is not UTF-8 text, as JSON must be; save it with that encoding") from None
        except RecursionError:
            raise Invalid(f"{file.name} nests too deeply") from None
        except json.JSONDecodeError as error:
            raise Invalid(f"{file.name} is not JSON: {error}; give messages as `tail --json` prints them") from None
        except ValueError as error:
            raise Invalid(f"{file.name}: {error}") from None

    def _take(self, item: Any) -> None:
        if isinstance(item, dict) and item.keys() >= {"sender", "subject", "content_type"}:
            if "not_opened" in item or not isinstance(item.get("body"), str):
                raise Invalid("it has a message that is sealed, or no text; open those with `tail --as AGENT`")
            self.subjects.add(str(item["subject"]))
            item = json.loads(item["body"])
        if not isinstance(item, dict):
            raise Invalid("each sample must be a JSON object")
        if isinstance(item.get("properties"), dict) and item.get("type") == "object" or "$schema" in item:  # noqa: RUF021
            self.schemas.append(item)
            return
        change = item.pop(MEMBER, None)
        self.from_agents |= change is not None
        if not (isinstance(change, dict) and change.get("action") == "delete"):
            self.bodies.append(item)


def _documents(file: BinaryIO) -> Iterator[Any]:
    if len(content := file.read(MAX_BYTES + 1)) > MAX_BYTES:
        raise Invalid(f"it is larger than {MAX_BYTES >> 20} MiB; a few hundred messages are enough")
    text, end, decoder = webencodings.decode(content, "utf-8", errors="strict")[0], 0, json.JSONDecoder()
    while start := _NOT_SPACE.search(text, end):
        document, end = decoder.raw_decode(text, start.start())
        yield document


def inferred_schema(bodies: list[Row]) -> Schema:
    builder = SchemaBuilder(schema_uri="https://json-schema.org/draft/2020-12/schema")
    try:
        for body in bodies:
            builder.add_object(body)
        return _lenient(builder.to_schema()) | {"type": "object"}
    except RecursionError:
        raise Invalid("a sample nests too deeply") from None


def _lenient(schema: Schema) -> Schema:
    """What misses the schema is discarded, and a few samples prove no field always there, never null or whole."""
    lenient = {word: value for word, value in schema.items() if word not in ("type", "required")}
    given = schema.get("type", [])
    if types := {given} - {"null"} if isinstance(given, str) else set(given) - {"null"}:
        lenient = {"type": [*sorted({"number" if name == "integer" else name for name in types}), "null"]} | lenient
    if "anyOf" in schema:
        shapes = [_lenient(shape) for shape in schema["anyOf"] if shape.get("type") != "null"]
        return shapes[0] if len(shapes) == 1 else {"anyOf": shapes}
    if "items" in schema:
        lenient["items"] = _lenient(schema["items"])
    if "properties" in schema:
        lenient["properties"] = {name: _lenient(inner) for name, inner in schema["properties"].items()}
    return lenient


def fields_of(schema: Schema, bodies: list[Row]) -> list[Field]:
    try:
        fields = list(islice(_fields(schema, schema, (), bodies[:_KEPT_SAMPLES]), MAX_FIELDS + 1))
    except (AttributeError, LookupError, TypeError, RecursionError):
        raise Invalid("the schema is malformed, or has a $ref that is not found within it") from None
    if not 0 < len(fields) <= MAX_FIELDS:
        raise Invalid(f"there must be between 1 and {MAX_FIELDS:,} fields to learn from")
    return fields


def _fields(schema: Any, root: Schema, path: tuple[str, ...], values: list[Any]) -> Iterator[Field]:
    parts = list(islice(_parts(schema, root), MAX_FIELDS))
    inner = {name: one for part in parts for name, one in part.get("properties", {}).items() if name != MEMBER}
    if inner and len(path) < _DEPTH:
        for name, one in inner.items():
            yield from _fields(one, root, (*path, name), [v[name] for v in values if isinstance(v, dict) and name in v])
    elif path:
        said = [part.get(word) for word in ("format", "type") for part in parts]
        names = [name for one in said for name in (one if isinstance(one, list) else [one])]
        kind: Kind = next((_KINDS[name] for name in names if name in _KINDS), "any")
        texts = tuple(value.strip() for value in values if isinstance(value, str) and value.strip())
        # Several messages may be about one record, so values that repeat say nothing.
        yield Field(path, kind, texts, Profile(profile_of(values).shape))


def _parts(schema: Any, root: Schema) -> Iterator[Schema]:
    """A schema and those that it is made of."""
    if isinstance(schema, dict):
        yield schema
        for part in (part for word in ("allOf", "anyOf", "oneOf") for part in schema.get(word, ())):
            yield from _parts(part, root)
        if "$ref" in schema:
            document, *steps = schema["$ref"].split("/")
            target = {"#": root}[document]
            for step in steps:
                target = target[step.replace("~1", "/").replace("~0", "~")]
            yield from _parts(target, root)
