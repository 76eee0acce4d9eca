"""All lessons as one offline page. Every run is simulated here; the page's script only shows the frames."""

import itertools
from collections.abc import Sequence
from typing import Any

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.dispatch.arbiter import pair_count
from v7xsim.hardware.dispatch.host import TEST_OPCODE
from v7xsim.report.html import templates
from v7xsim.teach.catalogue import WORDING
from v7xsim.teach.pages.look import CAR, LANES, look, note, region, title, who
from v7xsim.teach.pages.timeline import timeline
from v7xsim.teach.play import play
from v7xsim.teach.program import BANKS
from v7xsim.teach.questions import MAX_OPTIONS, questions
from v7xsim.teach.record import PHASES, LessonStep, Sent, row_numbers, start_and_end
from v7xsim.teach.setup import Setup
from v7xsim.version import __version__

_PAIRS_DRAWN = 4
# A bank that holds several regions gets all their labels, in this order.
_REGION_LABELS = {
    "activations": "activations",
    "weights": "weights",
    "experts": "experts",
    "kv_prefill": "KV",
    "kv_decode": "KV",
}
_MXU_STATES = {"offset": "wait", "wait": "hold", "start": "go", "stall": "stall", "execute": "run", "garbage": "run"}


def lessons_page(setups: Sequence[Setup], first: str) -> str:
    hardware = setups[0].scenario.hardware
    course = {"first": first, "lessons": [_lesson(setup) for setup in setups]}
    return (
        templates("v7xsim.teach.pages")
        .get_template("teach.html")
        .render(
            course=course,
            phases=PHASES,
            chips=hardware.topology.chips,
            pairs=pair_count(hardware),
            drawn=min(pair_count(hardware), _PAIRS_DRAWN),
            options=MAX_OPTIONS,
            banks=BANKS,
            regions=_region_labels(hardware),
            version=__version__,
        )
    )


def _region_labels(hardware: Hardware) -> list[tuple[str, int, int]]:
    """Returns the regions' labels for the picture, each with its first and last bank."""

    def label(bank: int) -> str:
        regions = hardware.hbm.regions
        held = (text for name, text in _REGION_LABELS.items() if bank in getattr(regions, name).banks)
        return " + ".join(dict.fromkeys(held))

    runs = [(text, list(banks)) for text, banks in itertools.groupby(range(BANKS), label) if text]
    return [(text, banks[0], banks[-1]) for text, banks in runs]


def _lesson(setup: Setup) -> dict[str, Any]:
    options = setup.options()

    def picks(variant: Setup) -> list[int]:
        return [values.index(variant.settings[key]) for key, values in options.items()]

    return {
        "name": setup.name,
        "title": setup.plan.title,
        "intro": setup.plan.intro,
        "choices": [
            {
                "key": key.rpartition(".")[2],
                "values": [str(value).lower().removesuffix(".0") for value in values],
                "label": WORDING[key].label,
                "options": [WORDING[key].of(value) for value in values],
            }
            for key, values in options.items()
        ],
        "picks": picks(setup),
        "runs": {",".join(map(str, picks(variant))): _run(variant) for variant in setup.variants()},
    }


def _run(setup: Setup) -> dict[str, Any]:
    lesson = play(setup)
    asked = questions(lesson.steps, setup)
    numbers = row_numbers(lesson.steps, lesson.rows)
    by_row = {numbers[index]: question.model_dump() for index, question in asked.items()}
    laid_out = timeline(lesson)
    frames = [_frame(row.shown) | {"question": by_row.get(number)} for number, row in enumerate(lesson.rows, 1)]
    return {
        "descriptors": [
            _descriptor(sent) for sent in lesson.descriptors if sent.opcode != TEST_OPCODE or sent.pair is not None
        ],
        "frames": frames,
        "result": lesson.result,
        "takeaway": lesson.takeaway,
        "timeline": vars(templates("v7xsim.teach.pages").get_template("timeline.html").module)["draw"](laid_out),
        "endNs": laid_out.end_ns,
    }


def _frame(step: LessonStep) -> dict[str, Any]:
    style = look(step)
    start, end = start_and_end(step)
    return {
        "from": start,
        "to": end,
        "isInstant": not step.duration_ns,
        "stage": style.stage,
        "route": f"{LANES[style.source]}-{LANES[style.target]}",
        "colour": style.colour,
        "label": style.marked,
        "state": _state(step),
        "who": who(step),
        "text": step.text,
        "pairs": step.pairs if step.pair is None else [step.pair],
        "descriptors": [_descriptor(sent) for sent in step.descriptors],
    }


def _state(step: LessonStep) -> str:
    """What the picture writes on the CAR, or on the pairs."""
    style = look(step)
    if style.target != CAR:
        return _MXU_STATES.get(step.phase, "")
    return "busy" if step.phase == "wait" else style.sign + (note(step) or style.label)


def _descriptor(sent: Sent) -> dict[str, Any]:
    fields = {
        name: {
            "address": buffer.address,
            "region": region(buffer),
            "bank": buffer.bank,
            "offset": f"0x{buffer.offset:x}",
        }
        for name, buffer in (("src", sent.src), ("dst", sent.dst))
    }
    return {"name": title(sent), "opcode": sent.opcode, **fields}
