"""How figures are written."""

import pytest

from v7xsim.report.document import dollars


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
def test_a_price_never_ends_in_half_of_the_cents(value, text):
    assert dollars(value) == text
