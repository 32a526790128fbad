"""JSON Schemas: those that received messages must fit, and those that an agent tells its peers."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import msgspec

from zspa.agent.model.tables import Column, Kind, Row, Table
from zspa.agent.model.values import jsonable
from zspa.errors import Invalid

Schema = dict[str, Any]

_COLUMN = "x-column"
"""An annotation, which validators pass over. `maxLength` would discard records once its column had grown."""
_TYPES: dict[Kind, Schema] = {
    "text": {"type": "string"},
    "integer": {"type": "integer"},
    "decimal": {"type": "number"},
    "float": {"type": "number"},
    "date": {"type": "string", "format": "date"},
    "time": {"type": "string", "format": "time"},
    "datetime": {"type": "string", "format": "date-time"},
}


class _ColumnFacts(msgspec.Struct, omit_defaults=True):
    """What a receiver needs to tell whether its own column is narrower."""

    kind: Kind
    declared: str
    size: int | None = None
    scale: int | None = None
    unsigned: bool = False


def load_schema(path: Path) -> Callable[[Row], str | None]:
    """A function that says where a body breaks the schema in a file, without repeating its values."""
    import jsonschema_rs

    def refuse(address: str) -> Any:
        raise ValueError(f"it refers to {address}; put that part in the same file, under $defs")

    try:
        validator = jsonschema_rs.validator_for(json.loads(path.read_bytes()), retriever=refuse, mask="the value")
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        where = ".".join(map(str, getattr(error, "instance_path", ())))
        raise Invalid(
            f"{path} is no usable JSON Schema: {where and f'at {where}, '}{str(error).splitlines()[0]}"
        ) from None

    def nonconformity(body: Row) -> str | None:
        try:
            validator.validate(jsonable(body, escaped=False))
        except jsonschema_rs.ValidationError as error:
            return f"{'.'.join(map(str, error.instance_path)) or 'the body'}: {error.message}"
        except ValueError as error:
            return str(error)
        return None

    return nonconformity


def schema_of(table: Table, key: Iterable[str], fields: Iterable[str], children: dict[str, Schema]) -> Schema:
    """Of a record with these fields, and with lists of children that have these schemas."""
    properties = {name: _of_column(table.columns.get(name, Column()), name in key) for name in (*key, *fields)}
    properties |= {name: {"type": "array", "items": schema} for name, schema in children.items()}
    return {"type": "object", "properties": properties, "required": list(key)}


def _of_column(column: Column, is_key: bool) -> Schema:
    schema = _TYPES.get(column.kind, {})
    if schema and not (column.required or is_key):
        schema = schema | {"type": [schema["type"], "null"]}
    facts = _ColumnFacts(column.kind, column.declared, column.size, column.scale, column.unsigned)
    return schema | {_COLUMN: msgspec.to_builtins(facts)} if column.declared else schema


def column_in(schema: Any, *path: str) -> Column | None:
    """The sender's column for a field, or for a field of its children, if the sender's schema tells of it."""
    try:
        for name in path:
            schema = schema.get("items", schema)["properties"][name]
        return Column(**msgspec.structs.asdict(msgspec.convert(schema[_COLUMN], _ColumnFacts)))
    except (AttributeError, LookupError, TypeError, msgspec.ValidationError):
        return None
