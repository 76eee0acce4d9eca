"""The key of a quiz shows how each answer is reached."""

import re

import pytest
from pytest import approx

from v7xsim.config.loading import load_scenario
from v7xsim.hardware.hbm.address import Address
from v7xsim.teach.quiz import make_quiz
from v7xsim.teach.quiz_working import decoding
from v7xsim.teach.record import Buffer


@pytest.mark.parametrize("overrides", [{}, {"hardware.host.issue_ns": 2, "hardware.host.descriptor_bytes": 63}])
@pytest.mark.parametrize("seed", range(3))
def test_each_sum_adds_up_and_every_problem_about_time_has_one(seed, overrides):
    quiz = make_quiz(load_scenario(None, {"seed": seed, **overrides}), overrides)
    sums = [[line.replace(",", "") for line in each.working if ") = " in line] for each in quiz.problems]
    assert list(map(len, sums)) == [0, 2, 1, 0, 2, 1]
    for line in (line for lines in sums for line in lines):
        terms = list(map(float, re.findall(r"([\d.]+) \([a-z ]+\)", line)))
        rounding = 0.05 * (len(terms) + 1) if overrides else 0
        assert sum(terms) == approx(float(re.search(r"= ([\d.]+) ns", line)[1]), abs=rounding), line


def test_the_key_decodes_an_address_digit_by_digit():
    region, bank, offset = decoding(Buffer.at(Address(3, 5, 0x1AB00)))
    assert "0x03 (weights)" in region and "0x1ab00" in offset
    assert "a, or 1010 in binary. Its top 3 bits are 101, so the bank is 5" in bank
