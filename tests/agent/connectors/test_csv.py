import csv
import io
import os
import random
import sys
import unicodedata
from decimal import Decimal

import msgspec
import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zspa
from tests.agent.world import PEOPLE as TABLE
from tests.agent.world import Crash, people, publishes, receives
from zspa.agent.connectors.base import Solution, open_connector
from zspa.agent.connectors.csv.cells import read_cell, write_cell
from zspa.agent.connectors.csv.files import CsvFile
from zspa.agent.model.tables import Selection, Unreadable

PEOPLE = Selection("people", ("id",), ("id", "full_name", "zip"))
CLEAN = 'id,full_name,zip\n1,Zoë Müller,00530\n2,"Smith, Ann",\n'
RECORDS = [{"id": "1", "full_name": "Zoë Müller", "zip": "00530"}, {"id": "2", "full_name": "Smith, Ann", "zip": None}]


class Export:
    def __init__(self, path):
        self.path = path

    def open(self, content=None, **options):
        if content is not None:
            self.path.write_bytes(content.encode() if isinstance(content, str) else content)
        return open_connector(Solution("csv:.", self.path.parent, options={"settle": "1ms"} | options))

    def read(self, content=None, selection=PEOPLE, **options):
        return [row for page in self.open(content, **options).pages(selection) for row in page]


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path / "people.csv")


def add(connector, *rows):
    return connector.add_rows(PEOPLE, rows, [""] * len(rows))


SAVED = {
    "clean": CLEAN,
    "semicolons": "id;full_name;zip\n1;Zoë Müller;00530\n2;Smith, Ann;\n",
    "tabs": "id\tfull_name\tzip\n1\tZoë Müller\t00530\n2\tSmith, Ann\t\n",
    "bars and Excel's hint": "sep=|\nid|full_name|zip\n1|Zoë Müller|00530\n2|Smith, Ann|\n",
    "UTF-8 with a mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "header case and spaces": CLEAN.replace("id,full_name,zip", " ID ,Full Name,ZIP"),
    "spaces around values": CLEAN.replace("1,", "1 ,  ").replace("2,", "2, "),
    "a no-break space": CLEAN.replace("ë ", "ë\xa0"),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "empty rows": "\n" + CLEAN.replace("\n", "\n  \n,,\n"),
    "a title": 'People; 3" list, by zip,,,\nExported,today,by,me\n\n' + CLEAN,
    "a separator after each row": CLEAN.replace("\n", ",\n").replace("zip,", "zip"),
    "a repeated header": CLEAN.replace("2,", "id,full_name,zip\n2,"),
    "other columns, in another order": ',zip,note,id,full_name\n0,00530,x,1,Zoë Müller\n1,,y,2,"Smith, Ann"\n',
    "zeros kept from Excel": CLEAN.replace("00530", '="00530"'),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_as_people_save_it_gives_the_same_records(export, way):
    assert export.read(SAVED[way]) == RECORDS
    assert export.open().describe("People").key == ("id",)


@pytest.mark.parametrize("way", SAVED)
def test_an_added_row_that_is_deleted_again_leaves_the_file_as_it_was(export, way):
    connector = export.open(SAVED[way])
    before = export.path.read_bytes()
    keys = add(connector, {"full_name": 'Åse;\r"Ø",\tB'})
    assert export.read() == [*RECORDS, {"id": "3", "full_name": 'Åse;\r"Ø",\tB', "zip": None}]
    connector.delete_rows(PEOPLE, keys)
    assert export.path.read_bytes() == before + b"\n" * (way == "no final line end")


def test_a_windows_encoding_is_asked_for_by_name_and_then_kept(export):
    with pytest.raises(zspa.ConfigError, match=r'people.csv, line 2: not UTF-8.*encoding = "windows-1252"'):
        export.read(CLEAN.encode("cp1252"))
    assert export.read(encoding="windows-1252") == RECORDS
    connector = export.open(encoding="windows-1252")
    add(connector, {"full_name": "Åse"})
    with pytest.raises(zspa.Rejected, match="lacks '李'"):
        add(connector, {"full_name": "李"})
    assert export.path.read_bytes() == (CLEAN + "3,Åse,\n").encode("cp1252")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "there is no file"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        (CLEAN + "3,Bo\n", "line 4: the header has 3 cells, but this row has 2; the file looks half-written"),
        (CLEAN.replace("zip", "zip,town") + "3,Bo,1,Oslo\n", "line 2: .* this row has 3; .*Most rows are like this"),
        (CLEAN + '3,"Bo,1\n4,Cy,1\n', "line 4: .*a quote is left open"),
        (CLEAN + "Total,,530\n", "line 4: .*totals"),
        (CLEAN + f'3,"{"x" * 200_000},1\n4,Cy,1\n', "line 4: field larger than field limit"),
        (CLEAN + '3,"Bo,1\n4,"Cy",1\n', "line 4: .*a quote is left open"),
        (CLEAN.replace("zip", "ZIP,Zip"), "2 columns are named 'zip'"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a3_a_faulty_file_gives_no_rows_and_names_the_cause(export, content, cause):
    with pytest.raises(zspa.Unreachable, match=cause):
        next(export.open(content).pages(PEOPLE))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b'7,"27" screen,1', "text follows a closing quote"),
        (b'7,"a 27" screen",1', "text follows a closing quote"),
        (b"7," + b"x" * 200_000 + b",1", "more than 131,072 characters"),
        (b"7,Zo\xc3,1", "not valid UTF-8"),
    ],
    ids=["after the quotes", "inside the quotes", "too long", "broken character"],
)
def test_a_row_that_cannot_be_parsed_stops_no_other_and_stays_as_it_is(export, row, cause):
    content = CLEAN.encode() + row + b"\n4,Cy,1\n"
    *before, bad, after = export.read(content)
    assert (before, after["id"]) == (RECORDS, "4") and cause in bad["full_name"].cause
    export.open().update_rows(PEOPLE, [(("4",), {"zip": "2"})])
    assert export.path.read_bytes() == content.replace(b"Cy,1", b"Cy,2")
    with pytest.raises(zspa.Rejected):
        export.open().find(PEOPLE, ("id",), [("7",)])


def test_a3_an_export_that_is_cut_off_inside_a_row_is_never_taken_for_whole(export):
    for length in range(len(whole := CLEAN.encode())):
        connector = export.open(whole[:length])
        try:
            list(connector.pages(PEOPLE))
        except zspa.Unreachable:
            continue
        assert connector.may_be_cut_off(PEOPLE) or whole[:length].endswith(b"\n")


def test_a3_a_file_that_is_still_growing_is_not_read(export, monkeypatch):
    connector = export.open(CLEAN, settle="1h")
    monkeypatch.setattr("time.sleep", lambda seconds: export.path.write_text(CLEAN + "3,Bo,1\n"))
    with pytest.raises(zspa.Unreachable, match="being written"):
        next(connector.pages(PEOPLE))


def test_a3_a_missing_file_is_made_anew_only_if_it_is_not_published(export):
    publishing = open_connector(Solution("csv:.", export.path.parent, published=frozenset(["people"])))
    with pytest.raises(zspa.Unreachable, match="there is no file"):
        add(publishing, {"full_name": "Bo"})
    add(export.open(), {"full_name": "Bo"})
    assert export.path.read_bytes() == b"id,full_name,zip\r\n1,Bo,\r\n"


def test_a14_a_renamed_column_is_a_clear_stop(export):
    with pytest.raises(zspa.ConfigError, match="no column 'full_name'; did you mean 'full_nam'"):
        export.read(CLEAN.replace("full_name", "full_nam"))


def test_a_footer_stays_below_the_rows(export):
    add(export.open(CLEAN + "2 rows\n", footer_rows=1), {"full_name": "Bo"})
    assert export.path.read_text() == CLEAN + "3,Bo,\n2 rows\n"


AMOUNTS = Selection("people", ("id",), ("id", "amount"))


@pytest.mark.parametrize(
    ("content", "options", "read"),
    [
        ("id,amount\n1,1.234\n", {}, "1.234"),
        ("id;amount\n1;1.234\n2;12,5\n", {}, "1234"),
        ("id;amount\n1;1.234\n2;12.5\n", {}, "1.234"),
        ("id;amount\n1;1.234\n", {"decimal": {"Amount": ","}}, "1234"),
        ("id;amount\n1;1.234\n", {"decimal": {"amount": "."}}, "1.234"),
    ],
)
def test_a_point_before_three_digits_is_read_as_its_column_shows(export, content, options, read):
    assert export.read(content, AMOUNTS, **options)[0]["amount"] == read


@pytest.mark.parametrize("content", ["id;amount\n1;1.234\n", 'id,amount,tax\n1,1.234,"0,5"\n'])
def test_a_point_that_may_part_thousands_is_not_guessed(export, content):
    [row] = export.read(content, AMOUNTS)
    assert isinstance(row["amount"], Unreadable) and 'options.decimal = { "amount" = "," }' in row["amount"].cause


def test_a_number_is_written_with_the_decimal_mark_of_its_column(export):
    export.open("id;amount\n1;12,5\n").add_rows(AMOUNTS, [{"amount": Decimal("-1.250")}], [""])
    assert export.path.read_text() == "id;amount\n1;12,5\n2;-1,250\n"


@pytest.mark.parametrize("text", ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1+1", "\r=1+1", " =1+1", '="1"', "＝1+1"])
def test_text_that_a_spreadsheet_would_run_stays_text(export, text):
    add(export.open(), {"full_name": text, "zip": -5})
    assert list(csv.reader(io.StringIO(export.path.read_bytes().decode(), newline="")))[1] == ["1", "'" + text, "-5"]
    assert export.read()[0]["full_name"] == text


def test_a_formula_after_another_separator_is_kept_inside_quotes(export):
    add(export.open(CLEAN), {"full_name": "Ann;=1+1"})
    assert export.path.read_text() == CLEAN + '"3","Ann;=1+1",""\n'


@settings(derandomize=True, deadline=None)
@given(st.text("'=+-@\"1a, \n", min_size=1).filter(str.strip) | st.binary())
def test_a12_a_cell_gives_back_what_was_written(value):
    assert read_cell(write_cell(value)) == value


@pytest.mark.parametrize("apostrophes", ["", "'", "''"])
@pytest.mark.parametrize("text", ['{"$bytes":"QUJD"}', '{"$bytes":""}', '{"$bytes": "QUJD"}', '="007"', "=1", "-5"])
def test_text_that_looks_like_one_of_our_markers_stays_text(export, apostrophes, text):
    add(export.open(), {"full_name": apostrophes + text, "zip": b"ABC"})
    assert export.read() == [{"id": "1", "full_name": apostrophes + text, "zip": b"ABC"}]


@pytest.mark.parametrize("text", ['{"$bytes": "QUJD"}', '{"$bytes":"12 kB"}', '{"$bytes":"QUJD","a":1}', "'tis"])
def test_another_programs_text_is_no_marker_unless_it_is_spelled_exactly_like_one(text):
    assert read_cell(text) == text


def test_a12_spaces_around_a_value_count_inside_quotes_and_survive_an_update(export):
    connector = export.open('id,full_name,zip\n1 ,  " A ""B"" ", 7\t\n"2"," "," 8"\n')
    read = [{"id": "1", "full_name": ' A "B" ', "zip": "7"}, {"id": "2", "full_name": None, "zip": " 8"}]
    assert export.read() == read
    connector.update_rows(PEOPLE, [((1,), {"zip": "9"})])
    assert export.read() == [read[0] | {"zip": "9"}, read[1]]


def test_padding_in_quotes_hides_no_row_from_a_search_and_makes_no_second_key(export):
    connector = export.open('"id","full_name","zip"\n"   7","Ann     ","1"\n')
    row = {"id": "7", "full_name": "Ann     ", "zip": "1"}
    assert connector.find(PEOPLE, ("full_name",), [("Ann",)]) == connector.find(PEOPLE, ("id",), [(7,)]) == [row]
    with pytest.raises(zspa.Rejected, match="has a row with this id"):
        add(connector, {"id": 7})
    assert add(connector, {"id": "A "}) == [("A",)]
    assert [row["id"] for row in export.read('id,full_name,zip\n"7 ",Ann,1\n7,Ann,1\n')] == ["7", "7"]


def test_a12_random_text_comes_back_from_the_file_with_its_spaces(export):
    chance = random.Random(2)
    texts = [text for _ in range(900) if (text := "".join(chance.choices('a" ,\t\r\n=', k=4))).strip()]
    rows = [{"id": str(n), "full_name": one, "zip": texts[-n]} for n, one in enumerate(texts)]
    add(export.open(), *rows)
    assert export.read() == rows


def test_an_update_keeps_the_rows_other_cells_and_the_files_mode_and_link(export, tmp_path):
    real = tmp_path / "elsewhere"
    real.write_text("id,full_name,zip,sum\n1,Ann,1,=A2*2\n")
    real.chmod(0o640)
    export.path.symlink_to(real)
    export.open().update_rows(PEOPLE, [((1,), {"zip": "02"})])
    assert real.read_text() == "id,full_name,zip,sum\n1,Ann,02,=A2*2\n"
    assert export.path.is_symlink() and real.stat().st_mode & 0o777 == 0o640


def test_a_failed_write_leaves_the_old_file_and_nothing_else(export, monkeypatch):
    def full(descriptor):
        raise OSError(28, os.strerror(28))

    connector = export.open(CLEAN)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(zspa.Unreachable, match="No space"):
        add(connector, {"full_name": "Bo"})
    assert [path.read_text() for path in export.path.parent.iterdir()] == [CLEAN]
    assert connector.find(PEOPLE, ("full_name",), [("Bo",)]) == []


def test_what_a_person_saves_meanwhile_is_not_overwritten(export):
    connector = export.open(CLEAN)
    with pytest.raises(zspa.Unreachable, match="another program"), connector.transaction():
        add(connector, {"full_name": "Ours"})
        export.path.write_text(CLEAN + "3,Theirs,\n")
    add(connector, {"full_name": "Ours"})
    assert export.path.read_text() == CLEAN + "3,Theirs,\n4,Ours,\n"


def test_a7_a_file_that_is_open_in_a_spreadsheet_is_waited_for(export):
    export.path.with_name(".~lock.people.csv#").touch()
    with pytest.raises(zspa.Unreachable, match="open in a spreadsheet"):
        add(export.open(CLEAN), {"full_name": "Bo"})


@pytest.mark.parametrize(
    "row",
    [
        {"id": 1, "full_name": "Twin"},
        {"id": " "},
        {"id": None, "full_name": "No key"},
        {"full_name": "x" * 200_000},
        {"id": "Total", "zip": 5},
        {"id": "id", "full_name": "full_name", "zip": "zip"},
    ],
)
def test_a8_a_row_that_would_spoil_the_file_is_rejected(export, row):
    with pytest.raises(zspa.Rejected):
        add(export.open(CLEAN), row)
    assert export.read() == RECORDS


def test_a_file_past_the_limit_is_refused_unread(export):
    export.path.touch()
    os.truncate(export.path, 2**40)
    with pytest.raises(zspa.ConfigError, match="larger than 256 MiB"):
        export.read()


def test_a_batch_that_would_take_the_file_past_the_limit_waits_and_lands_once_there_is_room(export, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.csv.files.MAX_BYTES", len(CLEAN.encode()) + len("3,Bo,"))
    connector = export.open(CLEAN)
    with pytest.raises(zspa.Unreachable, match=r"people\.csv would grow past") as refusal:
        add(connector, {"full_name": "Bo"})
    assert not isinstance(refusal.value, zspa.Uncertain) and export.read() == RECORDS
    connector.delete_rows(PEOPLE, [("1",)])
    add(connector, {"full_name": "Bo"})
    assert [row["full_name"] for row in export.read()] == ["Smith, Ann", "Bo"]


@pytest.fixture
def growing(export, monkeypatch):
    """A connector that has added to the file twice, and so has a spare."""
    if sys.platform != "linux":
        pytest.skip("only Linux tells whether a file is open elsewhere")
    monkeypatch.setattr("zspa.agent.connectors.csv.spare.KEPT_FROM_BYTES", 0)
    connector = export.open(CLEAN.encode("utf-16"))
    for name in "Bo", "Cy":
        add(connector, {"full_name": name})
    return connector


def test_a_load_writes_each_row_twice_however_many_batches_it_has(export, growing):
    before = psutil.Process().io_counters().write_chars
    for _ in range(60):
        add(growing, {"full_name": "x" * 5000})
    assert psutil.Process().io_counters().write_chars - before < 2.5 * export.path.stat().st_size
    assert [row["id"] for row in export.read()] == [str(number) for number in range(1, 65)]
    growing.close()
    assert list(export.path.parent.iterdir()) == [export.path]


def test_a_version_that_a_reader_has_open_or_has_linked_never_changes(export, growing):
    def load():
        for _ in range(3):
            add(growing, {"full_name": "Di"})

    with export.path.open("rb") as reader:
        version = export.path.read_bytes()
        load()
        assert reader.read() == version
    (backup := export.path.with_name("backup")).hardlink_to(export.path)
    version = export.path.read_bytes()
    load()
    assert backup.read_bytes() == version and len(export.read()) == 10


def test_a_spare_that_somebody_has_written_to_is_not_used(export, growing):
    add(growing, {"full_name": "Di"})
    with export.path.with_name(".people.csv.zspa-spare").open("ab") as late:
        late.write(b"half a row")
    add(growing, {"full_name": "Ed"})
    assert [row["full_name"] for row in export.read()][2:] == ["Bo", "Cy", "Di", "Ed"]


@pytest.mark.parametrize("step", ["os.fsync", "pathlib.Path.replace", "pathlib.Path.hardlink_to"])
@pytest.mark.parametrize("restarted", [False, True])
def test_an_addition_that_is_cut_short_leaves_the_file_whole(export, growing, monkeypatch, step, restarted):
    def die(*arguments):
        raise Crash

    with monkeypatch.context() as dying, pytest.raises(Crash):
        dying.setattr(step, die)
        add(growing, {"full_name": "Lost"})
    connector = export.open() if restarted else growing
    for name in "Di", "Ed", "Fay":
        add(connector, {"full_name": name})
    assert [row["full_name"] for row in export.read()][2:] == ["Bo", "Cy", "Di", "Ed", "Fay"]


def test_a_row_that_somebody_appends_just_after_our_save_is_kept(export, growing, monkeypatch):
    def replace_and_append(source, target):
        source.rename(target)
        if target.name == export.path.name:
            with target.open("ab") as file:
                file.write("9,Theirs,\n".encode("utf-16-le"))

    with monkeypatch.context() as racing:
        racing.setattr("pathlib.Path.replace", replace_and_append)
        add(growing, {"full_name": "Di"})
    add(growing, {"full_name": "Ed"})
    assert [row["full_name"] for row in export.read()][4:] == ["Di", "Theirs", "Ed"]


def test_a_load_reads_the_file_once_though_batches_are_refused(export, monkeypatch):
    connector, reads, read = export.open(CLEAN), [], CsvFile.read
    monkeypatch.setattr(CsvFile, "read", lambda *arguments: reads.append(1) or read(*arguments))
    for number in range(3, 10):
        with pytest.raises(zspa.Rejected):
            add(connector, {"full_name": "Fine"}, {"id": 1})
        assert add(connector, {"full_name": "Fine"}) == [(str(number),)]
    assert len(reads) == 1 and len(export.read()) == 9


def test_random_edits_leave_the_file_and_its_searches_equal_to_a_model(export, monkeypatch):
    monkeypatch.setattr("zspa.agent.connectors.csv.spare.KEPT_FROM_BYTES", 0)
    chance, connector, model = random.Random(7), export.open(), {}
    for _ in range(150):
        key, name = str(chance.randrange(12)), chance.choice(["Ann", "Bo, Jr.", 'C"y', "=D", "E\nF"])
        with pytest.raises(Crash), connector.transaction():
            connector.update_rows(PEOPLE, [((key,), {"id": "moved", "full_name": name})])
            connector.delete_rows(PEOPLE, [(chance.choice([key, "moved", "1"]),)])
            add(connector, {"id": key, "full_name": "Ann"})
            raise Crash
        if key not in model:
            add(connector, model.setdefault(key, {"id": key, "full_name": name, "zip": None}))
        elif chance.random() < 0.3:
            connector.delete_rows(PEOPLE, [(model.pop(key)["id"],)])
        else:
            model[key]["full_name"] = name
            connector.update_rows(PEOPLE, [((key,), {"full_name": name})])
        found = connector.find(PEOPLE, ("full_name",), [(name,)])
        assert {row["id"] for row in found} == {key for key, row in model.items() if row["full_name"] == name}
        assert export.read() == list(model.values())


def test_a_wrong_option_is_named(export):
    with pytest.raises(zspa.ConfigError, match=r"options\.seperator: unknown key; did you mean 'separator'"):
        export.open(seperator=";")


def exporting(world, export, text, extra="", rows=""):
    """An agent that publishes the export and receives into it, and one with a table that follows it."""
    export.path.write_text(text)
    names = '["name", "city"]'
    both = 'name = "name", city = "city"'
    solution = 'solution = "csv:."\n'

    def connector(solution):
        return open_connector(msgspec.structs.replace(solution, options={"settle": "1ms"}))

    file = world.add("file", "", solution + publishes("a", fields=names) + receives("b", extra, both), connector)
    table = world.add("table", TABLE + rows, publishes("b", fields=names) + receives("a", extra, both))
    world.settle()
    return file, table


@pytest.mark.parametrize("padded", ["Ann    ", "    Ann"])
def test_a_padded_export_is_matched_with_the_rows_of_a_table_and_makes_no_twin(world, export, padded):
    ann = "; INSERT INTO people (name, city) VALUES ('Ann', 'Oslo');"
    _, table = exporting(world, export, f'"id","name","city"\n"1  ","{padded}","Oslo"\n', 'match = ["name"]', ann)
    assert len(people(table)) == 1 and len(export.path.read_text().splitlines()) == 2


def test_a_spreadsheet_that_drops_the_quotes_of_a_padded_key_deletes_no_record(world, export):
    _, table = exporting(world, export, 'id,name,city\n"1  ",Ann,Oslo\n')
    table.edit("UPDATE people SET email = 'not in the file'")
    export.path.write_text("id,name,city\n1  ,Ann,Oslo\n")
    world.settle()
    assert people(table) == [("not in the file", "Ann", "Oslo")]


TOWNS = "id,name,city\n" + "".join(f"{number},P{number},Bergen\n" for number in range(1, 41))


@pytest.mark.parametrize("lost", ["gen\n", "Bergen\n", "gen\n40,P40,Bergen\n", "\n40,P40,Bergen\n"])
def test_a3_an_export_that_is_cut_off_in_a_last_cell_changes_nothing_until_it_is_whole(world, export, lost):
    file, table = exporting(world, export, TOWNS)
    before = people(table)
    export.path.write_text(TOWNS.removesuffix(lost))
    world.settle()
    assert people(table) == before and [hold.kind for hold in file.held()] == ["cut-off listing"]

    # A write would end the file's last line, and so hide the cut.
    table.edit("UPDATE people SET name = 'Ann' WHERE name = 'P1'")
    with pytest.raises(zspa.Error, match="while it is held"):
        world.settle()
    export.path.write_text(TOWNS)
    world.settle()
    assert not file.held() and export.path.read_text() == TOWNS.replace(",P1,", ",Ann,")


def test_a_last_cell_that_was_shortened_on_purpose_is_published_on_release(world, export):
    file, table = exporting(world, export, TOWNS)
    export.path.write_text(TOWNS.removesuffix("en\n"))
    world.settle()
    file.rule("release")
    world.settle()
    assert not file.held() and (None, "P40", "Berg") in people(table)


def test_other_edits_of_a_file_without_a_final_line_end_are_not_held(world, export):
    file, table = exporting(world, export, TOWNS)
    export.path.write_text(
        TOWNS.replace("P1,Bergen", "P1,Berg").replace("P40,Bergen\n", "P4,Oslo").replace("2,P2,Bergen\n", "")
    )
    world.settle()
    assert len(people(table)) == 39 and not file.held()
    assert {(None, "P1", "Berg"), (None, "P4", "Oslo")} <= set(people(table))
