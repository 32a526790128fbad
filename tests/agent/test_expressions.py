from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from zspa.agent.mapping.expressions import ABSENT, Expression, Scope
from zspa.agent.model.values import decode, encode, jsonable_rows, key_text
from zspa.agent.model.versions import covers, join, overruling
from zspa.errors import Invalid

RECORD = {
    "name": "Ann",
    "nothing": None,
    "code": "00530",
    "Unit Price": Decimal("19.90"),
    "address": {"city": "Oslo", "items": 2},
    "origin": "a field",
}


def evaluate(source):
    scope = Scope({"names": {"Ann": "Anna"}, "rates": {"Ann": 0.19}})
    scope.origin = "crm"
    return Expression(source).evaluate(RECORD, scope)


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("name ~ ' ' ~ nothing", "Ann "),
        ("[name, nothing] | join('-')", "Ann-"),
        ("nothing | lower", None),
        ("nothing | replace('a', 'b')", None),
        ("nothing + 1", None),
        ("-nothing", None),
        ("-body['Unit Price']", Decimal("-19.90")),
        ("nothing ** 2", None),
        ("nothing[:2]", None),
        ("code[:3] ~ code[-1:] ~ name[::-1]", "0050nnA"),
        ("'@' in nothing", False),
        ("'@' not in nothing", True),
        ("nothing > 1", False),
        ("nothing.city", None),
        ("nothing | default('x')", "x"),
        ("missing | default('x')", "x"),
        ("code", "00530"),
        ("'5' ~ '30'", "530"),
        ("code | int", 530),
        ("body['Unit Price'] * 1.1", Decimal("21.890")),
        ("0.1 + 0.2", Decimal("0.3")),
        ("1 / 4", Decimal("0.25")),
        ("2.665 | round(2)", Decimal("2.67")),
        ("address.items", 2),
        ("origin ~ '/' ~ body['origin']", "crm/a field"),
        ("name | lookup('names')", "Anna"),
        ("100 * (name | lookup('rates'))", Decimal("19.00")),
        ("code | lookup('names', 'other')", "other"),
        ("('03/04/2026' | date('%d/%m/%Y')) | string", "2026-04-03"),
        ("link if false else 7", 7),
    ],
)
def test_an_expression_respects_nulls_text_and_exact_numbers(source, value):
    assert repr(evaluate(source)) == repr(value)


@pytest.mark.parametrize(
    "source",
    [
        "missing",
        "missing | lower",
        "name ~ missing",
        "address.street",
        "missing > 1",
        "-missing",
        "missing[:2]",
        "1 if nothing",
    ],
)
def test_an_absent_field_makes_the_value_absent(source):
    assert evaluate(source) is ABSENT


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("Unit Price", r"body\['Unit Price'\]"),
        ("name | lowr", "did you mean 'lower'"),
        ("open('x')", "the only function is link"),
        ("name | int", "Ann"),
        ("code * 3", "only numbers"),
        ("1 / 0", "not a fit number"),
        ("name.__class__.__mro__", "unsafe"),
        ("(" * 5000, "is no expression"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_named(source, words):
    with pytest.raises(Invalid, match=words):
        evaluate(source)


def test_text_in_a_field_is_never_run():
    assert Expression("name ~ ''").evaluate({"name": "{{ 7 * 7 }}"}, Scope({})) == "{{ 7 * 7 }}"


scalars = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.text()
    | st.binary()
    | st.decimals(allow_nan=False, allow_infinity=False)
)


@given(st.dictionaries(st.text("ab"), st.recursive(scalars, st.lists, max_leaves=4)))
def test_values_travel_unchanged(row):
    assert decode(encode(jsonable_rows([row])[0])) == row


@given(*[st.lists(st.text(",%2C#/\n"), min_size=1, max_size=2).map(tuple)] * 2)
def test_different_keys_have_different_texts(one, other):
    assert (key_text(one) == key_text(other)) == (one == other)


versions = st.dictionaries(st.sampled_from("abc"), st.integers(1, 4), min_size=1).map(
    lambda counters: tuple(sorted(((counter, writer) for writer, counter in counters.items()), reverse=True))
)


@given(versions, versions)
def test_the_fixed_order_puts_an_edit_after_all_that_it_has_seen(one, other):
    assert join(one, other) == join(other, one) >= max(one, other)
    assert covers(one, other) == (join(one, other) == one)
    assert overruling(one, other) > join(one, other)
