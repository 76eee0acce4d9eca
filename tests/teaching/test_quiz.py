"""The key of a quiz follows from its sheet, and every problem shows its point."""

import html
import re
from functools import cache

import pytest
from teaching.student import Student

import v7xsim
from v7xsim.teach.pages.sheets import problem_sheet, sheet_page
from v7xsim.teach.quiz import make_quiz

SEEDS = range(1, 51)
LECTURERS = [
    {"host.issue_ns": 1, "host.descriptor_bytes": 40, "car.packing_rule": "strict"},
    {"car.ring_slot_ns": 9, "car.conservative_mode": True, "mxu.clock_mhz": 400, "car.track_temperature": False},
    {"hbm.regions.activations.banks": [6, 3], "topology.chips": 2, "host.bandwidth_gb_s": 4},
    {"hbm.regions.activations.banks": list(range(8)), "car.max_retries": 1},
]
BAR = r"--from: (\d+); --over: (\d+)[^>]*><span[^>]*>[✓✗ ]*(.*?) ?</span><span[^>]*>(.*?)</span>"


@cache
def quiz_of(seed, lecturer=None):
    settings = {} if lecturer is None else {f"hardware.{key}": value for key, value in LECTURERS[lecturer].items()}
    return make_quiz(v7xsim.load_scenario(overrides=settings | {"seed": seed}), settings)


def printed_bars(timeline):
    """For each row of a timeline in the key, the name and the length of each bar."""
    rows = {}
    for first, count, name, length in re.findall(BAR, timeline):
        for row in range(int(first), int(first) + int(count)):
            rows.setdefault(row, []).append((name, float(length.replace(",", ""))))
    return [rows[row] for row in sorted(rows)]


def assert_a_student_reaches_the_key(quiz, within_ns):
    sheet, key = (sheet_page(quiz, is_key) for is_key in (False, True))
    student = Student(html.unescape(re.sub(r"<[^>]+>", "", sheet.partition("<main>")[2])))
    answers, timelines = student.solve([html.unescape(each) for each in re.findall(r"</h2>\n<p>(.*)</p>", sheet)])
    assert answers == [html.unescape(each) for each in re.findall(r'<b class="answer">(.*)</b>', key)]
    runs = [run for problem in quiz.problems for run in problem.runs.values()]
    for rows, printed, run in zip(timelines, key.split('<div class="timeline')[1:], runs, strict=True):
        drawn = [[(name, pytest.approx(end - start, abs=within_ns)) for name, start, end in row] for row in rows]
        assert printed_bars(printed) == drawn
        starts = [[event.time_ns for event in run.events if event.descriptor == row] for row in range(len(rows))]
        assert starts == [[pytest.approx(start, abs=within_ns) for _, start, _ in row] for row in rows]


def test_the_printed_rules_give_every_answer_and_every_bar_exactly():
    for seed in SEEDS:
        assert_a_student_reaches_the_key(quiz_of(seed), within_ns=0)


@pytest.mark.parametrize("lecturer", range(len(LECTURERS)))
def test_the_rules_cover_the_settings_that_a_lecturer_changes(lecturer):
    for seed in range(4):
        assert_a_student_reaches_the_key(quiz_of(seed, lecturer), within_ns=0.051)


def test_the_markdown_sheet_has_every_rule_that_is_needed():
    quiz = quiz_of(7)
    sheet, questions = problem_sheet(quiz), [problem.question for problem in quiz.problems]
    assert Student(sheet).solve(questions)[0] == [problem.answer for problem in quiz.problems]
    for rule in quiz.rules:
        with pytest.raises(AssertionError, match="does not say"):
            Student(sheet.replace(rule, "")).solve(questions)


def test_every_problem_shows_its_point():
    for quiz in [*map(quiz_of, SEEDS), *(quiz_of(seed, 1) for seed in range(4))]:
        _, _, retry, power, packing, heat = (problem.answer for problem in quiz.problems)
        assert "retry" in retry
        assert set(re.findall("accepted|address|bank|power", power)) == {"accepted", "address", "bank", "power"}
        assert re.match("0 under strict, [34] under reorder", packing)
        stale, queried = quiz.problems[5].runs.values()
        assert ("stalls" in stale.result, "stalls" in queried.result) == (True, False), heat
