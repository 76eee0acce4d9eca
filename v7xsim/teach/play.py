"""Plays a lesson: runs its descriptors, and puts what happened into words."""

from collections.abc import Iterator, Mapping

from v7xsim.config.hardware import Hardware
from v7xsim.counts import counted
from v7xsim.teach import contention
from v7xsim.teach.catalogue import (
    BATCH,
    DST_BANK,
    OFFSET_CYCLES,
    SILENT,
    SRC_BANK,
    TEMPERATURE,
    LessonPlan,
    setting_in_words,
)
from v7xsim.teach.narration import narrate
from v7xsim.teach.program import HostCommand, in_turn
from v7xsim.teach.record import (
    Alternative,
    Event,
    LessonRecord,
    LessonStep,
    Row,
    Value,
    having,
    ns,
    row_numbers,
    spans,
    total_ns,
)
from v7xsim.teach.recording import Recording, record
from v7xsim.teach.rows import rows_of
from v7xsim.teach.setup import Setup


def play(setup: Setup) -> LessonRecord:
    settings, plan = setup.settings, setup.plan
    hardware = setup.hardware
    commands = _commands(plan, hardware, settings)
    temperature_c = float(settings.get(TEMPERATURE, hardware.car.cool_c))
    silent = bool(settings[SILENT]) if SILENT in settings else None
    offset_cycles = int(settings[OFFSET_CYCLES]) if OFFSET_CYCLES in settings else None
    recording = record(hardware, commands, temperature_c, silent, offset_cycles)
    steps = narrate(recording)
    rows = rows_of(steps)
    first_seen = {sent.number: sent for step in reversed(steps) for sent in step.descriptors}
    work = [number for number in range(len(commands)) if not recording.is_test(number)]
    ran = [step for step in steps if step.phase in ("execute", "remap") and step.number in work]
    finished_ns = ran[-1].end_ns if ran and ran[-1].phase == "execute" else None
    return LessonRecord(
        name=setup.name,
        title=plan.title,
        intro=plan.intro,
        settings=settings,
        setup=", ".join(setting_in_words(key, value) for key, value in settings.items()),
        descriptors=[first_seen[number] for number in sorted(first_seen)],
        steps=steps,
        rows=rows,
        events=list(_events(steps, rows)),
        finished_ns=finished_ns,
        result=_result(steps, recording, finished_ns),
        alternatives=[],
        takeaway=" ".join(sentence for topic in plan.topics for sentence in topic(steps, recording)),
    )


def play_with_alternatives(setup: Setup) -> LessonRecord:
    """Plays a lesson, and adds its result under each value of its main choice."""
    alternatives = [
        Alternative(choice=setting_in_words(key, value), result=play(setup.changed({key: value})).result)
        for key, values in list(setup.options().items())[:1]
        for value in values
    ]
    return play(setup).model_copy(update={"alternatives": alternatives})


def _commands(plan: LessonPlan, hardware: Hardware, settings: Mapping[str, Value]) -> list[HostCommand]:
    """Returns the plan's commands with the chosen banks, and with enough more to fill the chosen batch size."""
    first, *others = plan.commands
    src = first.src._replace(bank=int(settings.get(SRC_BANK, first.src.bank)))
    dst = first.dst._replace(bank=int(settings.get(DST_BANK, first.dst.bank)))
    fillers = range(len(plan.commands), int(settings.get(BATCH, 0))) if plan.fills_batch else ()
    return [first._replace(src=src, dst=dst), *others, *(in_turn(hardware, number) for number in fillers)]


def _events(steps: list[LessonStep], rows: list[Row]) -> Iterator[Event]:
    for step, number in zip(steps, row_numbers(steps, rows), strict=True):
        shared = {key: value for key, value in step if key in Event.model_fields}
        for sent in step.descriptors:
            yield Event(**shared, step=number, descriptor=sent.number, src=sent.src, dst=sent.dst, pair=sent.pair)


def _how_many_ran(steps: list[LessonStep], recording: Recording, finished_ns: float | None) -> str:
    """Counts every descriptor that the lesson's table shows, health tests included."""
    sent = {number for step in steps for number in step.numbers}
    ran = {step.number for step in steps if step.phase in ("execute", "remap")}
    text = f"{len(ran)} of {len(sent)} ran"
    if tests := list(filter(recording.is_test, sent)):
        text += f" ({spans(tests, 'D')} is a health test)"
    if finished_ns is not None:
        text += f", last result at {ns(finished_ns)} ns"
    return text


def _result(steps: list[LessonStep], recording: Recording, finished_ns: float | None) -> str:
    rejections = sum(len(step.descriptors) for step in steps if step.phase == "validate" and step.outcome != "accepted")
    stall_ns = total_ns(having(steps, "stall"))
    wrong = {step.who for step in steps if step.phase == "garbage" or step.outcome == "stale"}
    alarms_ns = [step.end_ns for step in having(steps, "alarm")]
    parts = [_how_many_ran(steps, recording, finished_ns)]
    if rejections:
        parts.append(counted(rejections, "rejection"))
    if stall_ns:
        parts.append(f"{ns(stall_ns)} ns of stalls")
    if wrong:
        parts.append(counted(len(wrong), "wrong result"))
    if having(steps, "drop"):
        parts.append(f"the host knows at {ns(alarms_ns[0])} ns" if alarms_ns else "no error is raised")
    elif alarms_ns:
        parts.append("a false alarm")
    if finished_ns is not None:
        parts += [
            f"the ack follows at {ns(ack.time_ns)} ns" for ack in having(steps, "ack") if ack.time_ns > finished_ns
        ]
    if steps[0].pair is not None:
        parts += contention.summary(steps)
    return "; ".join(parts) + "."
