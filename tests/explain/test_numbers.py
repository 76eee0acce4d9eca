"""The one set of number formats."""

import pytest

from v7xsim.explain.pages.advice import _change
from v7xsim.report.numbers import amount, dollars, number, percent, tenths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (number(207.14, "ms"), "207.1 ms"),
        (number(42948.2), "42,948"),
        (number(999.97), "1,000"),
        (number(None, "ms"), "–"),
        (amount(0.927, "fraction"), "92.7%"),
        (amount(0.9997, "fraction"), "99.97%"),
        (amount(1.0, "fraction"), "100%"),
        (amount(9.999, "fraction"), "1,000%"),
        (amount(18.34, "ratio"), "18.3×"),
        (amount(999.7, "ratio"), "1,000×"),
        (amount(1, "chips"), "1 chip"),
        (amount(1, "ms"), "1 ms"),
        (percent(0.085), "8.5%"),
        (percent(0.00034), "0.034%"),
        (percent(0.9997), "99.97%"),
        (dollars(1.5), "$1.50"),
        (tenths(1234.56), "1,234.6"),
        (tenths(2.0), "2"),
        (tenths(0.034), "0.034"),
    ],
)
def test_a_number_is_written_as_a_reader_expects(text, expected):
    assert text == expected


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (1.3, "$1.30"),
        (0.5, "$0.50"),
        (12, "$12"),
        (2.6414, "$2.641"),
        (197.34, "$197.34"),
        (1234.5, "$1,234"),
        (None, "–"),
    ],
)
def test_a_price_never_has_just_one_decimal_place(value, text):
    assert dollars(value) == text


def test_a_change_just_under_the_least_gain_is_not_rounded_up_to_it():
    assert [_change(share, 0.05) for share in (-0.0496, -0.05, -0.031)] == ["-4.96%", "-5.0%", "-3.1%"]
