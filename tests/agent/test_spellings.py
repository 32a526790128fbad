from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zspa
from zspa.agent.mapping.convert import converter
from zspa.agent.mapping.expressions import Expression, Scope
from zspa.agent.mapping.spellings import number_readings
from zspa.agent.model.tables import Column


def fitted(kind, text):
    return converter(Column(kind, zoned=True))(text)


@pytest.mark.parametrize(
    "text",
    ["-1234.50", " -1234,5", "-1.234,50", "-1,234.50", "-1\xa0234,5", "-1'234.5", "(1,234.50)", "1234.5-", "−1234.5 €",
     "-$1,234.50", "-1.2345e3", "-1,2345E+03", "-１２３４.５"],
)  # fmt: skip
def test_a_number_is_read_however_it_is_spelled(text):
    assert fitted("decimal", text) == Decimal("-1234.5")


@pytest.mark.parametrize(("text", "number"), [("1.234.567", 1234567), ("12,34,567", 1234567), ("12,0", 12), ("007", 7)])
def test_a_whole_number_may_be_grouped(text, number):
    assert fitted("integer", text) == number


@pytest.mark.parametrize(
    "text", ["n/a", "#DIV/0!", "1,23,4", "12 5", "1_000", "10²", "5%", "--5", "-", "1e9999", "9" * 10**5]
)
def test_what_is_no_number_is_refused(text):
    with pytest.raises(zspa.Invalid, match="is not a number"):
        fitted("decimal", text)


def test_an_ambiguous_number_names_the_filter_that_settles_it():
    with pytest.raises(zspa.Invalid, match=r"may be 1\.234 or 1234.*decimal\(','\)"):
        fitted("decimal", "1,234")
    readings = [Expression(f"x | decimal('{mark}')").evaluate({"x": "1,234"}, Scope({})) for mark in ",."]
    assert readings == [Decimal("1.234"), 1234]


@settings(derandomize=True, deadline=None)
@given(st.decimals(-(10**12), 10**12, places=2), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a12_money_keeps_its_digits_in_every_notation(amount, marks):
    assert str(fitted("decimal", f"{amount:,}".translate(str.maketrans(",.", marks)))) == str(amount)


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-31",
        "2024/1/31",
        "31.01.2024",
        "31/1/2024",
        "1/31/2024",
        "31-Jan-2024",
        "31 jan 2024",
        "January 31, 2024",
    ],
)
def test_a_date_is_read_however_it_is_spelled(text):
    assert fitted("date", text) == date(2024, 1, 31)
    assert fitted("datetime", f"{text} 2:05 PM") == datetime(2024, 1, 31, 14, 5)
    assert fitted("datetime", f"{text} 14:05:09 UTC") == datetime(2024, 1, 31, 14, 5, 9, tzinfo=UTC)


@settings(derandomize=True, deadline=None)
@given(st.dates(date(1900, 1, 1)), st.sampled_from(["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%m-%d-%Y"]))
def test_an_ambiguous_date_is_never_guessed(day, spelling):
    text = day.strftime(spelling)
    if day.day > 12 or day.day == day.month:
        assert fitted("date", text) == day
    else:
        with pytest.raises(zspa.Invalid, match=r"ambiguous.*\| date\("):
            fitted("date", text)
    assert Expression(f"x | date('{spelling}')").evaluate({"x": text}, Scope({})) == day


@pytest.mark.parametrize("clock", [" 14:30", " 14:30:00", " 2:30 PM", ", 2:30:00 PM", " 2:30:00PM", "T14:30"])
def test_the_filter_that_an_ambiguous_moment_names_reads_it(clock):
    with pytest.raises(zspa.Invalid, match="ambiguous") as refusal:
        fitted("datetime", f"1/2/2024{clock}")
    advised = Expression("x " + str(refusal.value).split("`")[3])
    assert advised.evaluate({"x": f"1/2/2024{clock}"}, Scope({})) == datetime(2024, 2, 1, 14, 30)


def test_digits_that_a_space_parts_are_not_joined_into_a_time():
    with pytest.raises(zspa.Invalid, match="is not a time"):
        fitted("time", "1 2:30")


def test_an_exponent_beyond_any_number_has_no_reading():
    assert number_readings("1,5e" + "9" * 30) == {}


@pytest.mark.parametrize(
    "text", ["31.01.24", "45322", "1801011200123", "30.02.2024", "soon", "2024-01-31 25:00", "1/31/2024 10:00 EST"]
)
def test_what_is_not_surely_a_date_is_refused(text):
    with pytest.raises(zspa.Invalid, match="is not a date"):
        fitted("datetime", text)


def test_a_time_of_day_needs_its_colon():
    assert fitted("time", "9:30 pm") == time(21, 30)
    with pytest.raises(zspa.Invalid):
        fitted("time", "12.30")


@pytest.mark.parametrize(("true", "false"), [("Y", "N"), ("t", "f"), ("TRUE", "FALSE"), ("Yes", "no"), ("1", "0")])
def test_truth_is_read_as_exports_spell_it(true, false):
    assert (fitted("boolean", true), fitted("boolean", false)) == (True, False)
