"""What `init` proposes for two SQLite schemas."""

import sqlite3
import tomllib
from contextlib import closing

import pytest

import zspa
from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.model.tables import Column, Table
from zspa.cli.drafting.site import SiteDraft
from zspa.cli.drafting.survey import Side, describe_all, with_profiles

CUSTOMERS = "CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT);"


@pytest.fixture
def draft(tmp_path):
    def side(name, script):
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.executescript(script)
        with closing(open_connector(Solution(f"sqlite:///{name}", tmp_path))) as connector:
            tables, unreadable = describe_all(connector)
            return with_profiles(Side(name, "sqlite://", tables, unreadable=unreadable), connector, tables)

    return lambda source, target=None, *tables: SiteDraft(side("a", source), side("b", target or source), tables)


def received(draft):
    """The blocks that are not commented out, by table."""
    return {block["table"]: block for block in tomllib.loads(draft.text())["agent"]["b"].get("receive", [])}


def pairs(source, target, *tables):
    table = Table(dict.fromkeys(["id", "name"], Column()), ("id",), reuses_keys=True)
    sides = [Side(agent, "x:", dict.fromkeys(names.split(), table)) for agent, names in (("a", source), ("b", target))]
    return {block["topic"]: name for name, block in received(SiteDraft(*sides, tables)).items()}


@pytest.mark.parametrize(
    "column",
    [
        "ReportsTo",
        "created_by",
        "parent",
        "owner_id",
        "supportrepid",
        "id_agency",
        "cust_no",
        "customer_no",
        "vendor",
        "salesRepEmployeeNumber",
        "billedcustomernumber",
    ],
)
def test_a_number_that_may_refer_to_anything_is_left_out_with_a_word(draft, column):
    drafted = draft(CUSTOMERS + f"CREATE TABLE visits (id INTEGER PRIMARY KEY, note TEXT, {column} INT)")
    assert received(drafted)["visits"]["map"] == {"note": "note"}
    assert f"  not sent: {column}" in drafted.report()


@pytest.mark.parametrize("column", ["quantity", "paid", "house_number", "sort_order", "customers", "tax_id", "year"])
def test_a_number_that_refers_to_nothing_is_copied(draft, column):
    drafted = draft(CUSTOMERS + f"CREATE TABLE visits (id INTEGER PRIMARY KEY, {column} INT)")
    assert received(drafted)["visits"]["map"] == {column: column}


@pytest.mark.parametrize("theirs", ["", "REFERENCES customers"])
@pytest.mark.parametrize("ours", ["", "REFERENCES customers"])
@pytest.mark.parametrize("column", ["customer_id", "customerid", "customer"])
def test_a_reference_is_linked_whether_or_not_it_is_declared(draft, column, theirs, ours):
    visits = CUSTOMERS + "CREATE TABLE visits (id INTEGER PRIMARY KEY, {} INT {})"
    drafted = draft(visits.format(column, theirs), visits.format("CustomerId", ours))
    assert received(drafted)["visits"]["map"] == {"CustomerId": f"link('customers', {column})"}


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("payer_id INT REFERENCES customers", "payee_id INT REFERENCES customers"),
        ("customer_id INT REFERENCES customers (card)", "customer_id INT REFERENCES customers"),
        ("customer_id INT REFERENCES customers", "customer_id INT REFERENCES customers (card)"),
        ("customer_id INT REFERENCES customers", "customer_id INT REFERENCES visits"),
        ("customer INT REFERENCES customers", "customer TEXT"),
        ("customer_id INT, customer_type TEXT", "customer_id INT"),
    ],
)
def test_a_reference_to_something_else_is_neither_linked_nor_copied(draft, theirs, ours):
    schema = """
        CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, card INT UNIQUE);
        CREATE TABLE visits (id INTEGER PRIMARY KEY, note TEXT, {});
    """
    assert received(draft(schema.format(theirs), schema.format(ours)))["visits"]["map"] == {"note": "note"}


def test_own_numbers_fill_no_part_of_a_composite_key(draft):
    assert received(draft("CREATE TABLE bills (year INT, number INT, total INT, PRIMARY KEY (year, number))")) == {}


def test_a_key_that_refers_to_another_table_is_not_left_for_sqlite_to_number(draft):
    limits = CUSTOMERS + "CREATE TABLE limits (id INTEGER PRIMARY KEY {}, amount INT)"
    assert list(received(draft(limits.format(""), limits.format("REFERENCES customers")))) == ["customers"]


@pytest.mark.parametrize(
    ("table", "column", "values", "is_matched"),
    [
        ("customers", "email TEXT", "('a@example.com'), ('b@example.com')", True),
        ("customers", "email TEXT", "('none@example.com'), ('None@example.com')", False),
        ("customers", "email TEXT", "('a@example.com'), ('ask Bo')", False),
        ("customers", "email TEXT", "('a@example.com'), ('noemail@example.com')", False),
        ("products", "ean TEXT", "('4006381333931'), ('n/a')", False),
        ("orders", "email TEXT", "('a@example.com')", False),
        ("products", "sku TEXT", "('007')", True),
        ("order_lines", "sku TEXT", "('007')", False),
        ("customers", "code TEXT", "('C001')", False),
        ("customers", "external_id TEXT", "('17')", False),
        ("countries", "code TEXT PRIMARY KEY", "('DE')", True),
        ("customers", "code TEXT PRIMARY KEY", "('SMITH')", False),
    ],
)
def test_match_is_proposed_only_where_equal_values_prove_one_record(draft, table, column, values, is_matched):
    name, key = column.split()[0], "" if "PRIMARY" in column else "id INTEGER PRIMARY KEY,"
    block = received(draft(f"CREATE TABLE {table} ({key} {column}); INSERT INTO {table} ({name}) VALUES {values}"))
    assert block[table].get("match") == ([name] if is_matched else None)


def test_tables_that_require_each_other_are_commented_out(draft):
    drafted = draft("""
        CREATE TABLE stores (id INTEGER PRIMARY KEY, manager_id INT NOT NULL REFERENCES staff);
        CREATE TABLE staff (id INTEGER PRIMARY KEY, store_id INT NOT NULL REFERENCES stores);
        CREATE TABLE notes (id INTEGER PRIMARY KEY, note TEXT, store_id INT REFERENCES stores);
    """)
    assert {name: block["map"] for name, block in received(drafted).items()} == {"notes": {"note": "note"}}
    assert "require each other" in "".join(drafted.report())


def test_a_table_without_a_primary_key_is_not_updated_by_a_guessed_one(draft):
    parts = "CREATE TABLE parts (code TEXT {}, name TEXT); INSERT INTO parts VALUES ('BOLT', 'x')"
    assert received(draft(parts.format("PRIMARY KEY"), parts.format(""))) == {}


def test_a_view_is_published_only_by_name(draft):
    source = CUSTOMERS + "CREATE VIEW active AS SELECT * FROM customers"
    assert received(draft(source, CUSTOMERS, "active=customers"))["customers"]["topic"] == "active"


def test_a_view_is_not_written_even_by_name(draft):
    with pytest.raises(zspa.Invalid, match="it is a view"):
        draft(CUSTOMERS, CUSTOMERS + "CREATE VIEW active AS SELECT * FROM customers", "customers=active")


def test_a_broken_view_stops_no_draft(draft):
    assert list(received(draft(CUSTOMERS + "CREATE VIEW broken AS SELECT * FROM gone"))) == ["customers"]


@pytest.mark.parametrize(
    ("source", "target", "tables", "expected"),
    [
        ("sales.customer hr.staff", "contacts employees", ["sales.*"], {"sales_customer": "contacts"}),
        ("sales.customer old.customer", "contacts", [], {}),
        ("sales.customer old.customer", "sales.customer", [], {"sales_customer": "sales.customer"}),
        ("users", "auth.users", [], {}),
        ("users", "auth.users crm.users", ["*=crm.*"], {"users": "crm.users"}),
        ("suppliers", "customers", [], {}),
        ("leads customers", "contacts clients", ["leads=contacts", "*"], {"leads": "contacts", "customers": "clients"}),
    ],
)
def test_tables_are_paired_only_as_told_or_where_names_leave_no_doubt(source, target, tables, expected):
    assert pairs(source, target, *tables) == expected


@pytest.mark.parametrize(
    ("tables", "cause"),
    [(["x*"], "a has no table 'x"), (["leads="], "lacks a name"), (["leads=one", "leads=two"], "paired twice")],
)
def test_a_table_option_that_cannot_be_followed_is_refused(tables, cause):
    with pytest.raises(zspa.Invalid, match=cause):
        pairs("leads", "one two", *tables)
