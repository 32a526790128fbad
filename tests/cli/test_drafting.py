import io
import json
import tomllib

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zspa
from zspa.agent.mapping.expressions import Expression, Scope
from zspa.agent.model.tables import Column, ForeignKey, Table
from zspa.agent.runtime.kind import AgentKind
from zspa.cli.drafting.mapping import Source, propose
from zspa.cli.drafting.names import thing
from zspa.cli.drafting.samples import Samples, fields_of, inferred_schema
from zspa.cli.drafting.site import Side, SiteDraft
from zspa.cli.file.references import fill_in

BODIES = [{"id": 1, "name": "Zoë"}, {"id": 2, "name": None}]
LINES = "\n".join(json.dumps(body, ensure_ascii=False) for body in BODIES)


def read(content):
    samples, file = Samples(), io.BytesIO(content if isinstance(content, bytes) else content.encode())
    file.name = "samples.json"
    samples.read(file)
    return samples


def proposed(bodies, **kinds):
    table = Table({name: Column(kind) for name, kind in kinds.items()})
    return propose(Source("Order", fields_of(inferred_schema(bodies), bodies)), "orders", table).fillings


def table(*columns, references=None, **required):
    named = dict.fromkeys(("id", *columns), Column()) | dict.fromkeys(required, Column(required=True))
    keys = tuple(ForeignKey((column,), parent, ("id",)) for column, parent in (references or {}).items())
    return Table(named, ("id",), reuses_keys=True, foreign_keys=keys)


def blocks(source, target):
    text = SiteDraft(Side("a", "sqlite:///a.db", source), Side("b", "sqlite:///b.db", target)).text()
    agents = fill_in(tomllib.loads(text), (), None)["agent"]
    return AgentKind.model_validate(agents["a"]).publish, AgentKind.model_validate(agents["b"]).receive


@pytest.mark.parametrize(
    "content",
    [LINES, json.dumps(BODIES, indent=2), LINES.encode("utf-16"), LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")],
)
def test_samples_are_read_however_they_were_saved(content):
    assert read(content).bodies == BODIES


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LINES.encode("cp1252"), "not UTF-8"),
        (LINES + '\n{"id": 3,}', "not JSON.*line 3"),
        ("[1, 2]", "must be a JSON object"),
        ("[" * 100_000, "nests too deeply"),
        (" " * (16 * 2**20 + 1), "larger than 16 MiB"),
        ('{"sender": "a", "subject": "b", "content_type": "", "body_base64": ""}', "tail --as"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_samples_are_refused_with_the_cause(content, cause):
    with pytest.raises(zspa.Invalid, match=f"samples.json.*{cause}"):
        read(content)


def test_an_inferred_schema_takes_what_the_samples_did_not_happen_to_show():
    validator = jsonschema_rs.validator_for(inferred_schema([{"total": 7, "note": None, "to": {"zip": "1"}}]))
    assert all(map(validator.is_valid, [{"total": 7.5, "note": "x", "to": None}, {"to": {}, "new": 1}]))
    assert not any(map(validator.is_valid, [{"total": "seven"}, {"to": {"zip": 1}}, []]))


def test_fields_are_found_through_a_schemas_references():
    address = {"properties": {"zip": {"type": "string"}}}
    schema = {
        "$defs": {"a": address},
        "allOf": [{"properties": {"to": {"$ref": "#/$defs/a"}, "on": {"format": "date"}}}],
    }
    assert [(field.name, field.kind) for field in fields_of(schema, [])] == [("to.zip", "any"), ("on", "date")]
    for reference in "#", "other.json#/a":
        with pytest.raises(zspa.Invalid):
            fields_of({"$ref": reference}, [])


def test_spellings_are_proposed_only_where_the_samples_prove_them():
    bodies = [{"due": "01/02/2024", "paid": "01/02/2024", "sum": "1,250"}, {"due": "31/01/2024", "sum": "12,5"}]
    fillings = proposed(bodies, due="date", paid="date", amount="decimal")
    assert [filling.expression for filling in fillings.values()] == [
        "due | date('%d/%m/%Y')",
        "paid",
        "sum | decimal(',')",
    ]
    assert "day or month first" in fillings["paid"].remark


def test_a_column_that_two_fields_fit_equally_is_left_to_a_person():
    assert proposed([{"billing": {"city": "A"}, "shipping": {"city": "B"}}], city="text") == {}


@pytest.mark.parametrize(
    "names", ["Category categories", "Address addresses", "Invoice bills", "OrderLine order_lines"]
)
def test_tables_are_paired_whatever_their_number_and_case(names):
    assert len(set(map(thing, names.split()))) == 1


def test_a_table_that_cannot_be_filled_is_left_out_with_those_that_depend_on_it():
    source = {"customers": table("name"), "bills": table("customer_id", "sum", references={"customer_id": "customers"})}
    bills = table("sum", customer_id=True, references={"customer_id": "customers"})
    assert len(blocks(source, {"customers": table("name"), "bills": bills})[1]) == 2
    assert blocks(source, {"customers": table("name", tax_class=True), "bills": bills}) == ([], [])


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.lists(st.sampled_from([*"a\"'\\\n#é .\x1b\x7f", "${env:X}", "$", "{{", "origin", "if"]), min_size=1).map("".join)
)
def test_any_name_stays_a_name_in_the_draft(name):
    tables = {name: table(name), "lonely" + name: Table({name: Column()})}
    [publish], [receive] = blocks(tables, tables)
    assert (publish.table, publish.fields, receive.table) == (name, [name], name)
    assert Expression(receive.map[name]).evaluate({name: 42}, Scope({})) == 42
