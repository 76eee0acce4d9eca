"""Checks every figure and every ordering in a lesson's sentences against its events.

A claim is a pattern with a check. After the claims are removed from a text, no digit and no word of order may be left
in it. So a new sentence in a lesson needs a new claim here.
"""

import re
from functools import cache

import pytest

import v7xsim
from v7xsim.api.teaching import lesson_setup
from v7xsim.teach.catalogue import plans
from v7xsim.teach.play import play
from v7xsim.teach.questions import questions

NAMES = list(plans(v7xsim.load_scenario().hardware))
NODES = {
    "default": {},
    # No two figures are alike, and the ack is back before a load that does not wait for it.
    "other": {
        "hardware.car.validate_ns": 2.5,
        "hardware.car.hop_ns": 0.25,
        "hardware.host.latency_ns": 130,
        "hardware.host.issue_ns": 0.6,
        "hardware.mxu.clock_mhz": 400,
        "hardware.moe.ack_p9999_ns": 6,
        "hardware.topology.chips": 6,
    },
    "short queue": {"hardware.car.queue_depth": 2, "hardware.car.conservative_mode": False},
    "unguarded": {"hardware.car.validation": False, "hardware.car.timing_offset": False},
}
UNCHECKED = re.compile(r"\d|\b(?:before|after|behind|ahead|until|later|last|longest|largest|no|nothing)\b", re.I)
PARTS = {"N": r"([\d,]*\.?\d+)", "WHO": r"((?:D\d+(?:–D\d+)?(?: \(pair \d\))?(?:, (?=D)| and (?=D))?)+)"}


def figure(text):
    return float(text.replace(",", ""))


def near(text, value):
    """As it is rounded: to a tenth, or to two digits below 1."""
    return figure(text) == pytest.approx(value, abs=0.053 if abs(value) >= 1 else 0.007)


def numbers(who):
    return sorted(n for a, b in re.findall(r"D(\d+)(?:–D(\d+))?", who) for n in range(int(a), int(b or a) + 1))


def length(event):
    return event.end_ns - event.time_ns


class Run:
    """The events, and the hardware that they came from. `step` has the events of the sentence in hand."""

    def __init__(self, setup):
        self.setup, self.record = setup, play(setup)
        # A row can summarise several steps. Here each step keeps a number of its own.
        numbers = (number for number, step in enumerate(self.record.steps, 1) for _ in step.descriptors)
        self.events = [each.model_copy(update={"step": n}) for each, n in zip(self.record.events, numbers, strict=True)]
        self.step = []
        changes = {key: value for key, value in setup.settings.items() if key.startswith("hardware.")}
        self.hardware = v7xsim.load_scenario(setup.scenario, changes).hardware
        self.car, self.host = self.hardware.car, self.hardware.host
        self.cycle_ns = 1000 / self.hardware.mxu.clock_mhz
        self.celsius = setup.settings.get("temperature_c", 75)
        self.needed_cycles = round(3 + min(max(self.celsius - 75, 0), 20) / 5)

    @property
    def now(self):
        return self.step[0]

    def of(self, phase, outcome=None, who=None):
        found = [event for event in self.events if event.phase == phase and outcome in (None, event.outcome)]
        return [event for event in found if who is None or event.descriptor in numbers(who)]

    def steps(self, *kind):
        return list({event.step: event for event in self.of(*kind)}.values())

    def total(self, *kind):
        return sum(map(length, self.steps(*kind)))

    def who(self, *kind):
        return sorted({event.descriptor for event in self.of(*kind)})

    def batch(self):
        """The verdicts on the packet in hand."""
        return [each for each in self.of("validate") if (each.time_ns, each.pair) == (self.now.time_ns, self.now.pair)]

    def ahead(self):
        """Who holds the link or the validator during the wait in hand."""
        if self.now.outcome == "PCIe":
            held = [(each, each.end_ns - self.host.latency_ns) for each in self.of("request")]
        else:
            turns = self.of("validate") + self.of("unchecked")
            held = [(each, max(each.end_ns, each.time_ns + self.car.ring_slot_ns)) for each in turns]
        overlaps = ((each, min(end, self.now.end_ns) - max(each.time_ns, self.now.time_ns)) for each, end in held)
        return sorted(each.descriptor for each, overlap in overlaps if overlap > 0.0005)

    def ends_with(self, phase, who, field="end_ns"):
        return getattr(self.of(phase, who=who)[-1], field) == pytest.approx(self.now.end_ns, abs=0.003)

    def offset_is(self, cycles):
        """By the first wait for it, which nothing cuts short."""
        return length(self.steps("offset")[0]) == pytest.approx(int(cycles) * self.cycle_ns, abs=0.003)

    def load_lead_ns(self):
        return self.of("ack")[0].time_ns - self.of("load")[0].time_ns

    def waited(self, pair, place):
        return sum(length(each) for each in self.steps("wait", place) if each.pair == int(pair))


# In order: a claim is struck out before the shorter ones after it can match a part of it.
STEP_CLAIMS = {
    r"written WHO in N ns": lambda r, who, n: (
        len(numbers(who)) == len(r.step) and near(n, len(r.step) * r.host.issue_ns)
    ),
    r"Having had no reply": lambda r: all(each.end_ns > r.now.time_ns for each in r.of("done")),
    r"behind WHO": lambda r, who: numbers(who) == r.ahead(),
    r"for WHO to finish": lambda r, who: r.ends_with("execute", who),
    r"for WHO to send its remap": lambda r, who: r.ends_with("remap", who, "time_ns"),
    r"for the host to give up on WHO": lambda r, who: r.ends_with("give up", who),
    r"for the ack of WHO and its health check": lambda r, who: r.ends_with("check", who),
    r"the queue, which holds N": lambda r, n: (
        int(n) == r.car.queue_depth
        and any(abs(each.end_ns + r.host.latency_ns - r.now.end_ns) < 0.003 for each in r.of("execute"))
    ),
    r"N W of a budget of N W": lambda r, a, b: figure(a) == 100 + 20 * len(r.step) <= figure(b) == r.car.power_budget_w,
    r"N descriptors would need 100 W idle \+ N × 20 W = N W, and the budget is N W": lambda r, a, b, c, d: (
        int(a) == int(b) == 1 + sum(each.outcome == "accepted" for each in r.batch())
        and figure(c) == 100 + 20 * int(a) > figure(d) == r.car.power_budget_w
    ),
    r"N descriptors write bank N": lambda r, n, bank: [each.dst.bank for each in r.step].count(int(bank)) == int(n) > 1,
    r"N cycles? of that time": lambda r, n: (
        int(n) == len(r.step) - len({each.dst.bank for each in r.step})
        and length(r.now) == pytest.approx(r.car.validate_ns + int(n) * r.cycle_ns)
    ),
    r"(?:both in|reads and writes) bank N": lambda r, n: r.now.src.bank == r.now.dst.bank == int(n),
    r"dst names bank N, but the activations region has only banks 0–2": lambda r, n: r.now.dst.bank == int(n) > 2,
    r"moves dst to bank N": lambda r, n: r.now.dst.bank == int(n) != r.now.src.bank,
    r"no retry can correct an illegal address": lambda r: r.now.outcome == "address",
    r"from bank N to bank N": lambda r, src, dst: (r.now.src.bank, r.now.dst.bank) == (int(src), int(dst)),
    r"past N pairs": lambda r, n: length(r.now) == pytest.approx(int(n) * r.car.hop_ns),
    r"to start N cycles after that": lambda r, n: r.offset_is(n),
    r"no cycle (?:on which to start|agreed|in common)": lambda r: not r.of("offset"),
    r"At N °C the MXUs need an offset of N cycles and were given N": lambda r, celsius, needed, given: (
        figure(celsius) == r.celsius and int(given) < int(needed) == r.needed_cycles and r.offset_is(given)
    ),
    r"it needs the descriptor ahead of it, and counts from that one's end": lambda r: any(
        each.end_ns == r.now.time_ns for each in r.of("check") + r.of("ack")
    ),
    r"counts it from the sending of the remap": lambda r: r.of("remap")[0].time_ns == r.now.time_ns,
    r"Pair N starts WHO as soon as it can, N ns ahead of the last pair": lambda r, pair, who, n: (
        near(n, r.of("start", who=who)[-1].time_ns - r.now.time_ns) and int(pair) < r.hardware.topology.chips / 2 - 1
    ),
    r"Pair N, the last on the ring": lambda r, pair: (
        int(pair) == r.hardware.topology.chips / 2 - 1 and not length(r.now)
    ),
    r"Pairs N–N start": lambda r, first, last: int(first) < int(last) == r.hardware.topology.chips / 2 - 1,
    r"[Aa]ll N MXUs": lambda r, n: int(n) == r.hardware.topology.chips,
    r"loads before the ack, .* and no error": lambda r: r.load_lead_ns() > 0 and not r.of("alarm"),
    r"loads after the ack": lambda r: r.load_lead_ns() <= 0,
    r"while the ack is still on its way": lambda r: r.of("ack")[0].time_ns > r.now.time_ns,
    r"expert 7": lambda r: len(r.of("remap")) == 1,
    r"the test WHO still has no answer": lambda r, who: r.of("drop", who=who) and not r.of("answer"),
    r"takes N ms": lambda r, n: figure(n) == r.car.reset_ms,
    r"(?:After )?N ns": lambda r, n: near(n, length(r.now)),
    r"[Pp]air N": lambda r, n: int(n) == r.now.pair,
    r"WHO": lambda r, who: numbers(who) == [each.descriptor for each in r.step],
}

RUN_CLAIMS = {
    r"N of N ran": lambda r, ran, sent: (
        (int(ran), int(sent)) == (len({*r.who("execute"), *r.who("remap")}), len(r.record.descriptors))
    ),
    r"WHO is a health test": lambda r, who: all("test" in each.text for each in r.of("request", who=who)),
    r"last result at N ns": lambda r, n: near(
        n, max(each.end_ns for each in r.of("execute") if each.descriptor not in r.who("answer"))
    ),
    r"N rejections?": lambda r, n: int(n) == len(r.of("validate")) - len(r.of("validate", "accepted")),
    r"N ns of stalls": lambda r, n: near(n, r.total("stall")),
    r"N wrong results?": lambda r, n: int(n) == len(r.of("garbage") + r.of("load", "stale")),
    r"the ack follows at N ns": lambda r, n: near(n, r.of("ack")[0].time_ns) and figure(n) > r.of("execute")[-1].end_ns,
    r"the host knows at N ns": lambda r, n: near(n, r.of("alarm")[0].end_ns),
    r"no error is raised": lambda r: not r.of("alarm"),
    r"order WHO": lambda r, who: (
        [number for turn in who.split(", ") for number in numbers(turn)]
        == [each.descriptor for each in r.of("validate") + r.of("unchecked")]
    ),
    r"pair N waited N ns for PCIe and N ns for the validator": lambda r, pair, link, validator: (
        near(link, r.waited(pair, "PCIe")) and near(validator, r.waited(pair, "validator"))
    ),
    r"The packet of WHO takes N ns": lambda r, who, n: all(near(n, length(each)) for each in r.of("request", who=who)),
    r"The last result is written N ns after it arrives": lambda r, n: near(
        n, r.of("execute")[-1].end_ns - r.events[0].end_ns
    ),
    r"WHO is back at the CAR N ns later": lambda r, who, n: near(
        n, r.of("request", who=who)[1].end_ns - r.of("request", who=who)[0].end_ns
    ),
    r"No MXU ever sees WHO": lambda r, who: numbers(who) == r.who("give up") and not r.of("dispatch", who=who),
    r"Nothing is rejected": lambda r: len(r.of("request")) == len(r.of("validate", "accepted")),
    r"Nothing is checked, and these descriptors happen to be correct": lambda r: (
        not r.of("validate") + r.of("garbage") + r.of("stall", "bank conflict")
    ),
    r"conflict in WHO is a stall of N ns, where a retry's round trip is N ns": lambda r, who, stall, trip: (
        near(stall, length(r.of("stall", "bank conflict", who)[0])) and near(trip, 2 * r.host.latency_ns)
    ),
    r"kept WHO from writing garbage": lambda r, who: numbers(who) == r.who("garbage"),
    r"budget of N W counts one batch at a time, and the largest here, of N, needs N W": lambda r, budget, n, watts: (
        int(n) == max(sum(each.step == packet.step for each in r.events) for packet in r.steps("request"))
        and (figure(budget), figure(watts)) == (r.car.power_budget_w, 100 + 20 * int(n))
        and (not r.car.validation or bool(r.of("validate", "power")) == (figure(watts) > figure(budget)))
    ),
    r"strict rule rejects WHO": lambda r, who: numbers(who) == r.who("validate", "batch"),
    r"with N ns more of validation": lambda r, n: near(
        n, sum(length(each) - r.car.validate_ns for each in r.steps("validate"))
    ),
    r"No batch has a collision": lambda r: (
        len({(each.step, each.dst.bank) for each in r.of("validate")}) == len(r.of("validate"))
    ),
    r"With no offset": lambda r: r.of("start") and not r.of("offset"),
    r"At N °C the MXUs need N cycles, and .*? gives them N": lambda r, celsius, needed, given: (
        (figure(celsius), int(needed)) == (r.celsius, r.needed_cycles) and r.offset_is(given)
    ),
    r"N ns of waiting": lambda r, n: near(n, r.total("offset")),
    r"N stalls?, of N ns in all": lambda r, count, n: int(count) == len(r.of("stall")) and near(n, r.total("stall")),
    r"no stall": lambda r: not r.of("stall"),
    r"D1 loads N ns before the ack": lambda r, n: near(n, r.load_lead_ns()),
    r"D1 loads N ns after the ack": lambda r, n: near(n, -r.load_lead_ns()),
    r"N ns after the drop of WHO": lambda r, n, who: near(
        n, r.of("alarm")[0].end_ns - r.of("drop", who=who)[0].time_ns
    ),
    r"With no test, .* takes N s": lambda r, n: len(r.of("request")) == 1 and figure(n) == r.host.watchdog_s,
    r"the test takes N ns": lambda r, n: near(n, r.of("healthy")[0].end_ns - r.of("request")[-1].time_ns),
    r"missing test does no harm": lambda r: not r.of("drop") + r.of("healthy"),
    r"Nothing waits for the validator, so the policy has no choice": lambda r: not r.of("wait", "validator"),
    r"come to N ns, and the longest is that of WHO, N ns\. A policy makes the validator no faster": (
        lambda r, total, who, n: (
            near(total, r.total("wait", "validator"))
            and near(n, length(r.of("wait", "validator", who)[0]))
            and near(n, max(map(length, r.of("wait", "validator"))))
        )
    ),
}

# An introduction states rules, whose words of order are not about the run.
INTRO_CLAIMS = {
    r"region has banks 0–2": lambda r: all(each.dst.bank <= 2 for each in r.of("validate", "accepted")),
    r"draws N W at rest, and the CAR sets aside N W": lambda r, idle, each: (figure(idle), figure(each)) == (100, 20),
    r"3 cycles at 75 °C, rising to 7 at 95 °C": lambda r: (
        not (r.car.track_temperature and r.of("offset") and r.celsius <= 90) or r.offset_is(r.needed_cycles)
    ),
    r"Above N °C, conservative mode sets a safe one of N cycles": lambda r, celsius, n: (
        not r.of("offset") or r.offset_is(n) == (r.celsius > figure(celsius))
    ),
    r"D0 points that window .* D1 loads": lambda r: (r.who("remap"), r.who("load")) == ([0], [1]),
    r"the addresses of WHO": lambda r, who: numbers(who) == r.who("request"),
    r"sends pair 0 WHO": lambda r, who: numbers(who) == sorted({e.descriptor for e in r.events if e.pair == 0}),
    r"From N ns on, it sends pair 1 a health test, D4, and then D5": lambda r, n: (
        near(n, next(each.time_ns for each in r.events if each.pair == 1))
        and (r.who("answer"), [each.descriptor for each in r.of("request") if each.pair == 1]) == ([4], [4, 5])
    ),
}


@cache
def compiled(claim):
    return re.compile(re.sub(r"\b(N|WHO)\b", lambda part: PARTS[part[0]], claim))


def doubts(text, claims, run, unchecked=UNCHECKED):
    """The claims in the text that are false, and the words in it that no claim covers."""
    found = []
    for claim, holds in claims.items():
        found += [match[0] for match in compiled(claim).finditer(text) if not holds(run, *match.groups())]
        text = compiled(claim).sub("…", text)
    return [*found, text] if unchecked.search(text) else found


@cache
def variants(name, node):
    setup = lesson_setup(name, v7xsim.load_scenario(overrides=NODES[node]), NODES[node], {})
    return [Run(variant) for variant in setup.variants()]


@pytest.mark.parametrize("node", NODES)
@pytest.mark.parametrize("name", NAMES)
def test_the_text_of_every_variant_agrees_with_its_events(name, node):
    for run in variants(name, node):
        for number in range(1, run.events[-1].step + 1):
            run.step = [event for event in run.events if event.step == number]
            assert doubts(run.now.text, STEP_CLAIMS, run) == [], (run.record.setup, run.now.text)
        for text in (run.record.result, run.record.takeaway):
            assert doubts(text, RUN_CLAIMS, run) == [], (run.record.setup, text)
        assert doubts(run.record.intro, INTRO_CLAIMS, run, re.compile(r"\d")) == []


@pytest.mark.parametrize(
    "text", ["D1 loads 25.6 ns after the ack.", "D1 loads 24 ns before the ack.", "no stall, in 3 tries", "It is last."]
)
def test_a_false_or_unchecked_sentence_is_caught(text):
    run = variants("remap", "default")[0]
    assert doubts("D1 loads 25.6 ns before the ack.", RUN_CLAIMS, run) == []
    assert doubts(text, RUN_CLAIMS, run)


@pytest.mark.parametrize("node", NODES)
@pytest.mark.parametrize("name", NAMES)
def test_no_descriptor_is_ever_idle_without_a_reason(name, node):
    for run in variants(name, node):
        busy_until_ns = {}
        for event in run.events:
            assert event.time_ns <= busy_until_ns.get(event.descriptor, event.time_ns) + 0.003, event.text
            # Once the queue has room the host writes the packet, as the request's sentence says.
            writing_ns = sum(each.step == event.step for each in run.of("wait", "queue")) * run.host.issue_ns
            busy_until_ns[event.descriptor] = max(busy_until_ns.get(event.descriptor, 0), event.end_ns + writing_ns)
        assert all(re.search(r" waits? [\d,.]+ ns for \w+", event.text) for event in run.of("wait"))


def test_the_options_of_a_contest_give_the_times_of_the_waits():
    for run in variants("contention", "default"):
        for question in questions(run.record.steps, run.setup).values():
            turns_ns = {}
            for option in question.options:
                (wait, *_) = run.of("wait", "validator", option.text.partition(" (")[0])
                told = re.findall(r"([\d.]+) ns", option.text + option.explanation)
                assert all(near(*each) for each in zip(told, (wait.time_ns, wait.end_ns, length(wait)), strict=True))
                turns_ns[wait.end_ns] = option.is_right
            assert [turn_ns for turn_ns, is_right in turns_ns.items() if is_right] == [min(turns_ns)]


def right_answers(name, **settings):
    setup = lesson_setup(name, v7xsim.load_scenario(), {}, {})
    setup = setup.changed({f"hardware.car.{key}": value for key, value in settings.items()})
    asked = questions(play(setup).steps, setup).values()
    return [[option.text for option in question.options if option.is_right] for question in asked]


def test_every_true_answer_is_right_and_no_other():
    assert right_answers("no-offset") == [["Each pair starts on its own", "They stall before they can run it"]]
    assert right_answers("no-offset", timing_offset=True) == [["All run it together, on time and correctly"]]
    assert right_answers("hot-chip") == [["They stall before they can run it"]]
    assert right_answers("bank-conflict") == [
        ["Rejects, for src and dst in one bank"],
        ["Picks a new dst, and sends again"],
    ]
    assert right_answers("no-validation", timing_offset=False)[1] == [
        "Each pair starts on its own",
        "They stall before they can run it",
        "They run it, and produce garbage",
    ]
