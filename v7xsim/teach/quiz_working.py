"""Writes the steps by which a student reaches the answers of a quiz."""

from collections.abc import Sequence

from v7xsim.teach.record import Buffer, LessonRecord, LessonStep, ns


def narrated(steps: Sequence[LessonStep]) -> list[str]:
    return [f"At {ns(step.time_ns)} ns: {step.text}" for step in steps]


def decoding(buffer: Buffer) -> list[str]:
    """Shows how the hexadecimal digits of an address give its region, its bank and its address offset."""
    digits = buffer.address.removeprefix("0x")
    bits = f"{int(digits[2], 16):04b}"
    return [
        f"The first two hexadecimal digits are the top 8 bits, so the region is 0x{digits[:2]} ({buffer.region_name}).",
        f"The third digit is {digits[2]}, or {bits} in binary. Its top 3 bits are {bits[:3]}, so the bank is "
        f"{buffer.bank}.",
        f"Its last bit and the other 13 digits are the address offset, 0x{buffer.offset:x}.",
    ]


def time_sum(run: LessonRecord, execution: LessonStep, from_ns: float, to_ns: float) -> str:
    """Adds up what the executed descriptor does between two times, as in "2 (validate) + 12 (dispatch) = 14 ns"."""
    own = [step for step in run.steps if execution.number in step.numbers and from_ns <= step.time_ns < to_ns]
    terms = [f"{ns(step.duration_ns)} ({step.phase})" for step in own if step.duration_ns]
    if own and own[0].time_ns > from_ns:  # the host's time to write the descriptors is not a step
        terms.insert(0, f"{ns(own[0].time_ns - from_ns)} (writing)")
    return f"{' + '.join(terms) or 0} = {ns(to_ns - from_ns)} ns"
