"""Plays a lesson: settles its settings, runs its descriptors, and sums up what happened."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from v7xsim.config.hardware import Hardware
from v7xsim.config.loading import load_scenario, scenario_table
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import flattened
from v7xsim.errors import InputError, suggest
from v7xsim.hardware.state import HOTTEST_C
from v7xsim.runtime.bringup import bring_up
from v7xsim.studies.counts import counted
from v7xsim.studies.lessons import bench
from v7xsim.studies.lessons.catalogue import BATCH, DST_BANK, SILENT, SRC_BANK, TEMPERATURE, WORDING, Plan, plans
from v7xsim.studies.lessons.narration import narrate
from v7xsim.studies.lessons.program import BANKS, MAX_DESCRIPTORS, Order, in_turn, whole_number
from v7xsim.studies.lessons.record import Alternative, Event, LessonRecord, Step, Value, ns

_PACKING = "hardware.car.packing"
_COLDEST_C = -50


@dataclass(frozen=True)
class Setup:
    """A lesson, ready to play."""

    name: str
    plan: Plan
    scenario: Scenario
    settings: dict[str, Value]

    def changed(self, settings: Mapping[str, Value]) -> "Setup":
        return replace(self, settings={**self.settings, **settings})

    def options(self) -> dict[str, list[Value]]:
        """The values of each choice, the present one among them."""
        return {key: sorted({*values, self.settings[key]}) for key, values in self.plan.choices.items()}

    def variants(self) -> Iterator["Setup"]:
        options = self.options()
        for values in itertools.product(*options.values()):
            yield self.changed(dict(zip(options, values, strict=True)))


def teaching_hardware(scenario: Scenario) -> Hardware:
    hardware = scenario.hardware
    if not hardware.car.enabled:
        raise InputError(
            f"This {hardware.preset} node has no CAR (hardware.car.enabled is false), and so no four-phase protocol. "
            "Use the v7x."
        )
    bring_up(hardware, has_experts=False)
    return hardware


def find_plan(name: str, scenario: Scenario) -> tuple[str, Plan]:
    """By name, or by its number in the list."""
    known = plans(teaching_hardware(scenario))
    name = {str(number): each for number, each in enumerate(known, 1)}.get(name, name)
    if name not in known:
        raise InputError(f"There is no lesson {name!r:.60}. {suggest(name, known)}")
    return name, known[name]


def set_up(name: str, plan: Plan, scenario: Scenario, overrides: Mapping[str, Any], chosen: Mapping[str, Any]) -> Setup:
    """A lesson's own values give way to the keys that the student overrode in `scenario`, and to what they chose."""
    teaching_hardware(scenario)
    settings = {key: values[0] for key, values in plan.choices.items()}
    overridden = dict(flattened(overrides))
    values = dict(flattened(scenario_table(scenario)))
    settings |= {key: values[key] for key in settings if key in overridden}
    if _PACKING in overridden and BATCH in settings:
        settings[BATCH] = min(values[_PACKING], MAX_DESCRIPTORS)
    settings |= {key: _checked(key, value) for key, value in chosen.items() if value is not None}
    return Setup(name, plan, scenario, settings)


def _checked(key: str, value: Any) -> Value:
    if key == BATCH:
        return whole_number(value, key, 1, MAX_DESCRIPTORS)
    if key != TEMPERATURE:
        return whole_number(value, key, 0, BANKS - 1)
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.integer | np.floating)
        or not (_COLDEST_C <= value <= HOTTEST_C)
    ):
        raise InputError(f"{key} is {value!r:.60}, but must be a number from {_COLDEST_C} to {HOTTEST_C:g}.")
    return float(value)


def play(setup: Setup) -> LessonRecord:
    settings, plan = setup.settings, setup.plan
    changes = {key: value for key, value in settings.items() if key.startswith("hardware.")}
    if BATCH in settings:
        changes[_PACKING] = settings[BATCH]
    hardware = (load_scenario(setup.scenario, changes) if changes else setup.scenario).hardware
    orders = _orders(plan, hardware, settings)
    temperature_c = float(settings.get(TEMPERATURE, hardware.car.cool_c))
    silent = bool(settings[SILENT]) if SILENT in settings else None
    steps = narrate(bench.record(hardware, orders, temperature_c, silent))
    first_seen = {sent.number: sent for step in reversed(steps) for sent in step.descriptors}
    ran = [step for step in steps if step.phase in ("execute", "remap") and step.descriptors[0].number < len(orders)]
    finished_ns = ran[-1].end_ns if ran and ran[-1].phase == "execute" else None
    return LessonRecord(
        name=setup.name,
        title=plan.title,
        intro=plan.intro,
        settings=settings,
        setup=", ".join(_in_words(key, value) for key, value in settings.items()),
        descriptors=[first_seen[number] for number in sorted(first_seen)],
        steps=steps,
        events=list(_events(steps)),
        finished_ns=finished_ns,
        result=_result(steps, len(ran), len(orders), finished_ns),
        alternatives=[],
        takeaway=plan.takeaway,
    )


def play_with_alternatives(setup: Setup) -> LessonRecord:
    alternatives = [
        Alternative(choice=_in_words(key, value), result=play(setup.changed({key: value})).result)
        for key, values in list(setup.options().items())[:1]
        for value in values
    ]
    return play(setup).model_copy(update={"alternatives": alternatives})


def _orders(plan: Plan, hardware: Hardware, settings: Mapping[str, Value]) -> list[Order]:
    first, *others = plan.orders
    src = first.src._replace(bank=int(settings.get(SRC_BANK, first.src.bank)))
    dst = first.dst._replace(bank=int(settings.get(DST_BANK, first.dst.bank)))
    fillers = range(len(plan.orders), int(settings.get(BATCH, 0)) * plan.fills_batch)
    return [first._replace(src=src, dst=dst), *others, *(in_turn(hardware, number) for number in fillers)]


def _in_words(key: str, value: Value) -> str:
    return f"{WORDING[key].label}: {WORDING[key].of(value)}"


def _events(steps: list[Step]) -> Iterator[Event]:
    for number, step in enumerate(steps, 1):
        shared = {key: value for key, value in step if key in Event.model_fields}
        for sent in step.descriptors:
            yield Event(**shared, step=number, descriptor=sent.number, src=sent.src, dst=sent.dst)


def _result(steps: list[Step], ran: int, sent: int, finished_ns: float | None) -> str:
    rejections = sum(len(step.descriptors) for step in steps if step.phase == "validate" and step.outcome != "accepted")
    stall_ns = sum(step.duration_ns for step in steps if step.phase == "stall")
    wrong = {step.who for step in steps if step.phase == "garbage" or step.outcome == "stale"}
    alarms_ns = [step.end_ns for step in steps if step.phase == "alarm"]
    parts = [f"{ran} of {sent} ran" + (f", ending at {ns(finished_ns)} ns" if finished_ns is not None else "")]
    parts += [counted(rejections, "rejection")] * bool(rejections)
    parts += [f"{ns(stall_ns)} ns of stalls"] * bool(stall_ns)
    parts += [counted(len(wrong), "wrong result")] * bool(wrong)
    if any(step.phase == "drop" for step in steps):
        parts.append(f"the host knows at {ns(alarms_ns[0])} ns" if alarms_ns else "no error is raised")
    return "; ".join(parts) + "."
