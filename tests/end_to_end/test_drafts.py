"""`init` and `learn` write what then runs."""

import json
import tomllib

import pytest

from tests.forked import run_forked
from tests.sites import free_port, wait_until
from zspa.cli.file.configuration import Configuration

CRM = """
    CREATE TABLE Customer (CustomerId INTEGER PRIMARY KEY, FirstName TEXT, LastName TEXT, "E-Mail" TEXT, Zip TEXT,
        Salary INTEGER, PasswordHash TEXT);
    CREATE TABLE Invoice (InvoiceId INTEGER PRIMARY KEY, CustomerId INTEGER REFERENCES Customer, InvoiceDate DATE,
        Total NUMERIC(9, 2));
    CREATE TABLE Log (line TEXT);
    INSERT INTO Customer VALUES (1, 'Zoë', 'Müller', 'zoe@example.com', '00530', 9, 'x');
    INSERT INTO Invoice VALUES (7, 1, '2024-01-31', 12.5);
"""
ERP = """
    CREATE TABLE contacts (id INTEGER PRIMARY KEY, name TEXT NOT NULL, email TEXT, postcode TEXT, password_hash TEXT);
    CREATE TABLE bills (id INTEGER PRIMARY KEY, contact_id INTEGER NOT NULL REFERENCES contacts, issued DATE NOT NULL,
        amount NUMERIC(9, 2));
    INSERT INTO contacts (id, name, email) VALUES (500, 'Z. M.', 'zoe@example.com');
"""
LANDED = "SELECT contacts.*, issued, amount FROM contacts JOIN bills ON contact_id = contacts.id"


def drafted(site):
    site.edit("crm.db", CRM)
    site.edit("erp.db", ERP)
    site.node("init", "--from", "sqlite:///crm.db", "--to", "sqlite:///erp.db")


def test_init_drafts_a_file_that_links_and_fills_the_other_database(site):
    drafted(site)
    site.node("run", "--once")
    assert site.query("erp.db", LANDED) == [(500, "Zoë Müller", "zoe@example.com", "00530", None, "2024-01-31", 12.5)]
    published = tomllib.loads(site.file.read_text())["agent"]["crm"]["publish"]
    assert published[0]["fields"] == ["FirstName", "LastName", "E-Mail", "Zip"] and len(published) == 2


def test_init_drafts_an_export_to_csv_files(site):
    site.edit("crm.db", CRM)
    site.node("init", "--from", "sqlite:///crm.db", "--to", "csv:out/")
    site.node("run", "--once")
    assert (
        site.folder / "out/invoice.csv"
    ).read_text() == "InvoiceId,CustomerId,InvoiceDate,Total\n7,1,2024-01-31,12.5\n"


def test_init_drafts_an_import_of_what_excel_saved(site):
    site.edit("shop.db", "CREATE TABLE products (id INTEGER PRIMARY KEY, sku TEXT, name TEXT, price NUMERIC(9, 2))")
    (site.folder / "Articles.csv").write_text("Stock\n\nSKU;Name;Unit Price\n007;Öse;1.234,50\n", "cp1252")
    init = "init", "--from", "csv:Articles.csv", "--to", "sqlite:///shop.db"
    assert '--encoding "windows-1252"' in site.node(*init, status=2).stderr
    site.node(*init, "--encoding", "windows-1252")
    site.node("run", "--once")
    assert site.query("shop.db", "SELECT sku, name, price FROM products") == [("007", "Öse", 1234.5)]


def test_init_writes_an_example_and_never_overwrites_a_file(site):
    site.node("init")
    site.node("run", "--once")
    written = site.file.read_text()
    assert "exists already" in site.node("init", status=2).stderr
    assert site.file.read_text() == written and "# [[agent.crm.publish]]" in written


def test_init_writes_nothing_for_a_solution_that_is_not_there(site):
    assert "nowhere.db" in site.node("init", "--from", "sqlite:///nowhere.db", status=None).stderr
    assert "found no .csv" in site.node("init", "--from", "csv:nowhere/", status=2).stderr
    assert "no folder nowhere" in site.node("-c", "nowhere/zspa.toml", "init", status=2).stderr
    assert list(site.folder.iterdir()) == []


def test_init_says_that_a_table_is_left_out_for_want_of_a_key(site):
    (site.folder / "clients.csv").write_text("Client No,Name\n7,Ann\n")
    (site.folder / "contacts.csv").write_text("Name,Email\nAnn,a@example.com\n")
    site.edit("erp.db", ERP)
    said = site.node("init", "--from", "csv:.", "--to", "sqlite:///erp.db").stderr
    assert "contacts: commented out, as no column looks like a key" in said and "clients -> contacts" in said


def test_init_takes_patterns_and_pairs_of_tables(site):
    site.edit("crm.db", CRM)
    site.edit("erp.db", ERP.replace("contacts", "debtors"))
    init = "init", "--from", "sqlite:///crm.db", "--to", "sqlite:///erp.db"
    assert "did you mean 'debtors'" in site.node(*init, "--table", "Customer=debtor", status=2).stderr
    said = site.node(*init, "--table", "Customer=debtors", "--table", "inv*").stderr
    site.node("run", "--once")
    assert site.query("erp.db", "SELECT contact_id, amount FROM bills") == [(500, 12.5)]
    assert "Left out Log: not named by --table" in said


@pytest.mark.parametrize("key", ["SMALLINT", "TEXT"])
def test_a_draft_leaves_alone_a_row_that_only_has_the_same_number(site, key):
    for file, name in ("a.db", "Adams"), ("b.db", "Davolio"):
        site.edit(file, f"CREATE TABLE staff (id {key} PRIMARY KEY, name TEXT); INSERT INTO staff VALUES (1, '{name}')")
    said = site.node("init", "--from", "sqlite:///a.db", "--to", "sqlite:///b.db").stderr
    site.node("run", "--once")
    assert site.query("b.db", "SELECT name FROM staff") == [("Davolio",)]
    assert "commented out, as nothing fills id" in said


def test_a_draft_keeps_random_uuids_and_links_composite_keys(site):
    schema = """
        CREATE TABLE orders (id TEXT PRIMARY KEY, note TEXT);
        CREATE TABLE lines (order_id TEXT REFERENCES ORDERS, line_no INT, note TEXT, PRIMARY KEY (order_id, line_no));
        CREATE TABLE parcels (id INTEGER PRIMARY KEY, line_no INT, order_id TEXT, weight INT,
            FOREIGN KEY (line_no, order_id) REFERENCES lines (line_no, order_id));
    """
    order = "7d444840-9dc0-41d1-b245-5ffdce74fad2"
    rows = f"""
        INSERT INTO orders VALUES ('{order}', 'rush');
        INSERT INTO lines VALUES ('{order}', 2, 'tea');
        INSERT INTO parcels VALUES (1, 2, '{order}', 30), (2, NULL, NULL, 40);
    """
    site.edit("a.db", schema + rows)
    site.edit("b.db", schema)
    site.node("init", "--from", "sqlite:///a.db", "--to", "sqlite:///b.db")
    site.node("run", "--once")
    landed = "SELECT weight, order_id, note FROM parcels LEFT JOIN lines USING (order_id, line_no) ORDER BY weight"
    assert site.query("b.db", landed) == [(30, order, "tea"), (40, None, None)]


@pytest.mark.parametrize("constraint", ["", "(FOREIGN KEY (customer_id) REFERENCES crm.customer)"])
def test_payments_in_partitions_reach_their_own_customers_once(site, postgresql, constraint):
    def shop(*names):
        return postgresql.new_database(
            "CREATE SCHEMA crm",
            "CREATE TABLE crm.customer (customer_id serial PRIMARY KEY, name text)",
            """CREATE TABLE payment (payment_id serial, customer_id int NOT NULL, paid date, amount int,
                doubled int GENERATED ALWAYS AS (amount * 2) STORED, PRIMARY KEY (paid, payment_id)
            ) PARTITION BY RANGE (paid)""",
            f"CREATE TABLE payment_1 PARTITION OF payment {constraint} FOR VALUES FROM (MINVALUE) TO ('2024-01-03')",
            "CREATE TABLE payment_2 PARTITION OF payment DEFAULT",
            "CREATE VIEW debtors AS SELECT customer_id AS id, name FROM crm.customer",
            *(f"INSERT INTO crm.customer (name) VALUES ('{name}')" for name in names),
            """INSERT INTO payment (customer_id, paid, amount)
            SELECT customer_id, date '2024-01-01' + customer_id, length(name) FROM crm.customer""",
        )

    source, target = shop("Ann", "Bo"), shop("Cecil")
    said = site.node("init", "--from", source, "--to", target).stderr
    site.node("run", "--once")
    landed = "SELECT name, doubled FROM payment JOIN crm.customer USING (customer_id) ORDER BY name"
    assert postgresql.run(target, landed) == [("Ann", 6), ("Bo", 4), ("Cecil", 10)]
    assert "Left out debtors: a view" in said and "generated: doubled" in said


def test_a_table_that_may_not_be_read_is_left_out_and_stops_no_other(site, postgresql):
    url = postgresql.new_database(
        "CREATE TABLE people (id serial PRIMARY KEY, name text)",
        "CREATE TABLE salaries (id serial PRIMARY KEY, amount int)",
        "CREATE ROLE draft_reader LOGIN",
        "GRANT SELECT ON people TO draft_reader",
    )
    said = site.node("init", "--from", url.replace("postgres@", "draft_reader@")).stderr
    assert "Left out salaries: it cannot be read" in said and "people: published" in said
    site.node("run", "--once")


def test_init_keeps_a_password_out_of_the_file(site, mariadb):
    url = mariadb.new_database(
        "CREATE TABLE people (id SERIAL PRIMARY KEY, name TEXT)",
        "CREATE OR REPLACE USER drafter@'127.0.0.1' IDENTIFIED BY 'hunter@2'",
        "GRANT SELECT ON people TO drafter@'127.0.0.1'",
    )
    done = site.node("init", "--from", url.replace("root@", "drafter:hunter%402@"))
    assert "hunter" not in site.file.read_text() + done.stdout + done.stderr
    site.node("plan", url.rpartition("/")[2])


def test_init_keeps_every_secret_of_a_url_out_of_the_file(site):
    site.edit("crm.db", CRM)
    site.node("init", "--from", url := "sqlite:///crm.db?password=hunter2&timeout=9&api_key=hunter%403")
    assert "hunter" not in site.file.read_text()
    assert Configuration(site.file).table("crm")["solution"] == url


def test_learn_writes_a_block_that_takes_another_producers_messages(site):
    site.edit("erp.db", ERP)
    site.configure('[broker.store]\n[agent.erp]\nsolution = "sqlite:///erp.db"\n')
    sample = {"id": 1, "person": {"Full Name": "Ann", "mail": "ann@example.com"}, "zip": "0171"}
    site.node("publish", "people", json.dumps(sample), "--subject", "Person.web")
    tailed = site.node("tail", "people", "--count", "1", "--json").stdout
    site.node("learn", "-", "--agent", "erp", "--table", "contacts", "--topic", "people", "--write", stdin=tailed)
    site.file.write_text(site.file.read_text().replace("# accept_unsealed", "accept_unsealed"))

    later = [sample | {"zip": None}, sample | {"id": 2, "person": "not as in the sample"}]
    site.node("publish", "people", "--subject", "Person.web", stdin="\n".join(map(json.dumps, later)))
    site.node("run", "--once")
    assert site.query("erp.db", "SELECT name, email, postcode FROM contacts WHERE id > 500") == [
        ("Ann", "ann@example.com", None)
    ]


def test_learn_uses_the_schema_that_a_trusted_peer_sent(site):
    drafted(site)
    site.node("run", "--once")
    learn = "learn", "--agent", "erp", "--table", "bills"
    assert "Customer.crm, Invoice.crm" in site.node(*learn, status=2).stderr
    assert site.json(*learn, "--subject", "Invoice.crm")["receive"] == {
        "topic": "invoice",
        "subject": "Invoice.crm",
        "table": "bills",
        "map": {"contact_id": "link('Customer', CustomerId)", "issued": "InvoiceDate", "amount": "Total"},
    }
    assert "did you mean 'bills'" in site.node(*learn[:-1], "bill", "--subject", "Invoice.crm", status=2).stderr


def test_learn_lists_the_required_columns_that_nothing_fills(site):
    site.edit("erp.db", ERP + "CREATE TABLE limits (contact_id INTEGER PRIMARY KEY REFERENCES contacts, amount INT)")
    site.configure('[broker.store]\n[agent.erp]\nsolution = "sqlite:///erp.db"\n')
    (site.folder / "sample.json").write_text('{"id": 1, "total": 5}')
    learn = "learn", "sample.json", "--agent", "erp", "--table"
    assert site.json(*learn, "bills")["required_unfilled"] == ["contact_id", "issued"]
    done = site.node(*learn, "bills")
    assert "contact_id, issued" in done.stdout and "contact_id, issued" in done.stderr
    assert "nothing fills the key contact_id" in site.node(*learn, "limits", "--write", status=2).stderr


def test_learn_links_only_to_records_that_are_received_into_the_referred_table(site):
    site.edit("erp.db", ERP + "CREATE TABLE leads (id INTEGER PRIMARY KEY, name TEXT)")
    (site.folder / "sample.json").write_text('{"id": 1, "customer_id": 500, "total": 5}')
    for table, expression in ("contacts", "link('customers', customer_id)"), ("leads", None):
        site.configure(f"""
            [broker.store]
            [agent.erp]
            solution = "sqlite:///erp.db"
            receive = [{{ topic = "t", subject = "customers.crm", table = "{table}", map = {{ name = "name" }} }}]
        """)
        learnt = site.json("learn", "sample.json", "--agent", "erp", "--table", "bills", "--subject", "bills.crm")
        assert learnt["receive"]["map"].get("contact_id") == expression


def test_two_machines_draft_a_file_each_and_the_receiver_learns_its_block(site, make_site):
    site.edit("crm.db", CRM)
    site.node("init", "--from", "sqlite:///crm.db")
    site.file.write_text(
        site.file.read_text().replace('# listen = "tcp://0.0.0.0:7400"', f'listen = "tcp://127.0.0.1:{free_port()}"')
    )
    site.run()
    shop = make_site("shop")
    site.execute = shop.execute = run_forked
    shop.edit("erp.db", ERP)
    shop.node("init", "--to", "sqlite:///erp.db")
    shop.node("join", "erp", site.node("invite", "erp", "--subscribe", "customer").stdout)
    code = site.node("trust", "code", "crm", "--topic", "customer").stdout
    assert "warning" not in shop.node("trust", "accept", "erp", code, "--topic", "customer").stderr

    def learnt():
        shop.node("run", "--once")
        return shop.node("learn", "--agent", "erp", "--table", "contacts", "--write", status=None).returncode == 0

    wait_until(learnt)
    shop.node("run", "--once")
    assert shop.query("erp.db", "SELECT name FROM contacts") == [("Zoë Müller",)]
