import json
import logging
import unicodedata

from hypothesis import given, settings
from hypothesis import strategies as st

from zspa.cli.logs import LogFormat, LogStyle
from zspa.cli.output import cell, show_json, show_table
from zspa.cli.terminal import inert, one_line

HOSTILE = "\x1b]0;title\x07\x9b2J\r\u202e[bold red]x[/]\nforged row"


@settings(derandomize=True)
@given(st.text(st.characters(max_codepoint=0x2100) | st.sampled_from("\ud800\udfff")))
def test_no_text_can_act_on_the_terminal(text):
    assert not {unicodedata.category(character) for character in one_line(text)} & {"Cc", "Cs", "Zl", "Zp"}


def test_ordinary_text_in_any_script_is_left_alone():
    text = "美咲 O'Neill\tمرحبا\u200c 👩\u200d🔬 C:\\x\n"
    assert inert(text) == text


def test_a_cell_stays_text_within_its_row(capsys):
    show_table([{"subject": HOSTILE}])
    assert capsys.readouterr().out.splitlines() == [
        "SUBJECT",
        "\\u001b]0;title\\u0007\\u009b2J\\u000d\\u202e[bold red]x[/]\\nforged row",
    ]


def test_json_is_harmless_on_a_terminal_and_still_exact(capsys):
    show_json([HOSTILE, "\\\x7f"])
    printed = capsys.readouterr().out
    assert printed.isascii() and "\x7f" not in printed
    assert json.loads(printed) == [HOSTILE, "\\\x7f"]


def test_a_log_line_cannot_be_forged():
    record = logging.makeLogRecord({"msg": "discarded %s", "args": (HOSTILE,)})
    assert LogFormat("test", LogStyle()).format(record).isprintable()


def test_columns_line_up_under_wide_characters(capsys):
    show_table([{"city": "東京都", "size_bytes": 1}, {"city": "Oslo", "size_bytes": None}])
    assert capsys.readouterr().out.splitlines() == ["CITY    SIZE", "東京都  1 B", "Oslo    -"]


def test_sizes_and_ages_get_a_fitting_unit():
    assert [cell("disk_bytes", size) for size in (0, 999, 1_500_000)] == ["0 B", "999 B", "1.5 MB"]
    assert [cell("oldest_seconds", age) for age in (0.25, 90, 172_800)] == ["0.2 s", "1.5 min", "2 d"]


def test_a_figure_that_is_no_finite_number_is_shown_as_it_is():
    assert [cell("mean_seconds", float(word)) for word in ("nan", "inf")] == ["nan", "inf"]


def test_a_table_has_the_columns_of_all_its_rows(capsys):
    show_table([{"till": 1}, {"till": 2, "jammed": True}])
    assert capsys.readouterr().out.splitlines() == ["TILL  JAMMED", "1     -", "2     yes"]
