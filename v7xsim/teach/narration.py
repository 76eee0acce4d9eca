"""Turns the slices (intervals of activity) that the components recorded into steps, each with a sentence.

Nothing here decides what happens or when. Every time and every verdict is read from a slice.
"""

from collections.abc import Iterator
from typing import Any

from v7xsim.counts import counted
from v7xsim.hardware.dispatch.arbiter import pair_count
from v7xsim.hardware.hbm.address import Address
from v7xsim.metrics.recorder import Slice
from v7xsim.teach.record import Buffer, LessonStep, Sent, ns, spans
from v7xsim.teach.recording import Recording
from v7xsim.teach.waits import wait_in_words, with_waits
from v7xsim.units import NS

_COMPONENTS = {"host": "host", "CAR": "CAR", "chips": "MXU", "pair": "MXU"}


def narrate(recording: Recording) -> list[LessonStep]:
    """Returns the steps in order of time. Slices with the same kind, time and outcome form one step."""
    groups: dict[object, list[Slice]] = {}
    for piece in with_waits(list(_described_slices(recording)), recording):
        # A packet, a verdict and a broadcast cover a batch. The MXUs take one descriptor at a time.
        alone = piece.descriptor if _component(piece) == "MXU" else None
        pair = recording.pair_of(piece.descriptor)
        groups.setdefault((piece.name, piece.start_ps, piece.end_ps, _outcome(piece), alone, pair), []).append(piece)
    narrator = _Narrator(recording)
    steps = [narrator.step(pieces) for pieces in groups.values()]
    return [
        step.model_copy(update={"text": wait_in_words(step, steps, recording.hardware)})
        if step.phase == "wait"
        else step
        for step in steps
    ]


def _described_slices(recording: Recording) -> Iterator[Slice]:
    """Yields the slices that a lesson describes, each with the number of its descriptor.

    The slices of single MXUs are left out, because the descriptor's `execute` slice covers them. Recorded waits are
    left out too: the components record only some, and `with_waits` works out all of them.
    """
    on_mxus = {piece.descriptor for piece in recording.slices if piece.track.endswith("/MXU")}
    given_up = {piece.descriptor for piece in recording.slices if piece.name == "give up"}
    for index, piece in enumerate(recording.slices):
        if (
            piece.track.endswith("/MXU")
            or piece.name == "wait"
            or (piece.name == "done" and piece.descriptor in given_up)
        ):
            continue
        if piece.descriptor is None:
            # A slice of the expert switch has no descriptor. It belongs to the next `execute` slice that was recorded.
            owner = next(later for later in recording.slices[index:] if later.track == "chips/execute")
            piece = piece._replace(descriptor=owner.descriptor)
        if piece.name != "execute" or piece.descriptor in on_mxus:
            yield piece
        if piece.name == "remap":
            yield piece._replace(name="ack", start_ps=piece.end_ps)


def _component(piece: Slice) -> str:
    return "MXU" if piece.name == "load" else _COMPONENTS[piece.track.replace("/", " ").split()[0]]


def _outcome(piece: Slice) -> str | None:
    if piece.name == "load":
        return "stale" if piece.detail["stale"] else "fresh"
    return next((piece.detail[key] for key in ("verdict", "reason", "cause") if key in piece.detail), None)


class _Narrator:
    """Writes the sentence of each step. The method for a kind of slice has that kind's name."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._hardware = recording.hardware
        self._fields: dict[int | None, dict[str, Any]] = {}

    def step(self, pieces: list[Slice]) -> LessonStep:
        for piece in pieces:
            self._fields.setdefault(piece.descriptor, {}).update(piece.detail)
        first = pieces[0]
        step = LessonStep(
            time_ns=first.start_ps / NS,
            end_ns=first.end_ps / NS,
            descriptors=[self._sent(number) for number in dict.fromkeys(piece.descriptor for piece in pieces)],
            phase=first.name,
            component=_component(first),
            outcome=_outcome(first),
            pairs=[piece.detail["pair"] for piece in pieces if "pair" in piece.detail],
            text="",
        )
        if step.phase == "wait":  # a wait gets its sentence later, when the steps ahead of it are known
            return step
        self._slice, self._who, self._took = first, step.named, f"{ns(step.duration_ns)} ns"
        return step.model_copy(update={"text": getattr(self, "_" + step.phase.replace(" ", "_"))(step)})

    def _sent(self, number: int | None) -> Sent:
        fields = self._fields[number]
        src, dst = Buffer.at(fields["src"]), Buffer.at(fields["dst"])
        return Sent(number=number, opcode=fields["opcode"], src=src, dst=dst, pair=self._recording.pair_of(number))

    def _request(self, step: LessonStep) -> str:
        crossing = f"over PCIe, which takes {self._took}."
        if self._is_test(step):
            is_worried = step.pair is None and not self._has_ended("done")
            why = "Having had no reply" if is_worried else "To learn whether the CAR is alive"
            return f"{why}, the host sends a test descriptor, {self._who}, {crossing}"
        if self._slice.detail["attempt"]:
            return f"The host sends {self._who} again, alone, {crossing}"
        written = f"{ns(len(step.descriptors) * self._hardware.host.issue_ns)} ns"
        them = "them in one packet" if step.descriptors[1:] else "it"
        if not self._hardware.host.issue_ns:
            return f"The host sends {self._who}{' in one packet' if step.descriptors[1:] else ''} {crossing}"
        return f"Having written {self._who} in {written}, the host sends {them} {crossing}"

    def _validate(self, step: LessonStep) -> str:
        opening, them = f"The CAR checks {self._who} in {self._took} and", "them" if step.descriptors[1:] else "it"
        if step.outcome != "accepted":
            return f"{opening} rejects {them}: {self._objection(step)}."
        if staggered := self._slice.detail["staggered"]:
            return (
                f"{opening} accepts {them}, staggering those that write the same bank, "
                f"which takes {counted(staggered, 'cycle')} of that time."
            )
        needed_w = self._recording.needed_w(len(step.descriptors))
        return (
            f"{opening} accepts {them}: legal addresses, src and dst in different banks, and "
            f"{needed_w:g} W of a budget of {self._hardware.car.power_budget_w:g} W."
        )

    def _objection(self, step: LessonStep) -> str:
        car, first = self._hardware.car, step.descriptors[0]
        whose = f"D{first.number}'s " if len(step.descriptors) > 1 else ""
        if step.outcome == "address":
            return whose + self._illegality(first)
        if step.outcome == "bank":
            return "in each, src and dst share a bank" if whose else f"src and dst are both in bank {first.src.bank}"
        siblings = [
            piece.detail
            for piece in self._recording.slices
            if piece[:4] == self._slice[:4] and piece.detail["verdict"] in ("accepted", "batch")
        ]
        if step.outcome == "power":
            idle_w, each_w, count = self._hardware.power.idle_w, car.descriptor_power_w, len(siblings) + 1
            return (
                f"{counted(count, 'descriptor')} would need {idle_w:g} W idle + {count} × {each_w:g} W = "
                f"{self._recording.needed_w(count):g} W, and the budget is {car.power_budget_w:g} W"
            )
        banks = [detail["dst"].bank for detail in siblings]
        for bank in banks:
            if banks.count(bank) > 1:
                return f"{banks.count(bank)} descriptors write bank {bank}, so the strict rule rejects the whole batch"
        return "under the strict rule, one faulty descriptor causes the rejection of the whole batch"

    def _illegality(self, sent: Sent) -> str:
        hbm = self._hardware.hbm
        name, buffer = next(
            (name, buffer)
            for name, buffer in (("src", sent.src), ("dst", sent.dst))
            if not Address(buffer.region, buffer.bank, buffer.offset).is_legal(hbm)
        )
        if buffer.region_name is None:
            return f"{name} names region 0x{buffer.region:02x}, which does not exist"
        banks = list(getattr(hbm.regions, buffer.region_name).banks)
        if buffer.bank not in banks:
            own = f"{'banks' if len(banks) > 1 else 'bank'} {spans(banks)}"
            return f"{name} names bank {buffer.bank}, but the {buffer.region_name} region has only {own}"
        return f"{name} has the address offset 0x{buffer.offset:x}, past the end of a {hbm.bank_capacity_gb:g} GB bank"

    def _unchecked(self, step: LessonStep) -> str:
        return f"Validation is off, so the CAR passes {self._who} on without any check."

    def _retry(self, step: LessonStep) -> str:
        if step.outcome != "bank":
            remedy = "sends each again, alone and unchanged" if step.descriptors[1:] else "sends it again, unchanged"
        elif step.descriptors[1:]:
            remedy = "moves each dst to another bank"
        else:
            remedy = f"moves dst to bank {step.descriptors[0].dst.bank}"
        return f"The rejection of {self._who} takes {self._took} to reach the host, which {remedy}."

    def _give_up(self, step: LessonStep) -> str:
        why = "no retry can correct an illegal address" if step.outcome == "address" else "no retries are left"
        return f"The rejection of {self._who} takes {self._took} to reach the host, which gives up: {why}."

    def _dispatch(self, step: LessonStep) -> str:
        pairs = counted(pair_count(self._hardware), "pair")
        ring = f"The CAR sends {self._who} around the ring, past {pairs} in {self._took}"
        if self._is_test(step):
            return f"{ring}."
        if not self._hardware.car.timing_offset:
            return f"{ring}, and names no cycle on which to start."
        cycles = counted(self._slice.detail["offset_cycles"], "cycle")
        kind = (
            "the conservative offset of a hot chip" if self._recording.condition.conservative else "the timing offset"
        )
        whom = "all pairs" if step.pair is None else "its pair"
        return f"{ring}, and tells {whom} to start {cycles} after that ({kind})."

    def _offset(self, step: LessonStep) -> str:
        if not self._slice.detail["after_predecessor"]:
            return f"{self._who} waits {self._took} at the MXUs for the cycle that the timing offset names."
        why = "it needs the descriptor ahead of it, and counts from that one's end"
        if any(piece.name == "remap" and piece.start_ps == self._slice.start_ps for piece in self._recording.slices):
            why = "software counts it from the sending of the remap, and not from the ack"
        return f"{self._who} waits {self._took} for its own timing offset: {why}."

    def _start(self, step: LessonStep) -> str:
        if step.pair is not None:
            return f"Pair {step.pair} starts {step.who} as soon as it can, with no cycle agreed."
        if step.pairs[1:]:
            return f"Pairs {spans(step.pairs)} start {self._who} as each becomes free, with no cycle agreed among them."
        if step.duration_ns:
            return f"Pair {step.pairs[0]} starts {self._who} as soon as it can, {self._took} ahead of the last pair."
        return f"Pair {step.pairs[0]}, the last on the ring, starts {self._who} only now."

    def _stall(self, step: LessonStep) -> str:
        car, temperature_c = self._hardware.car, self._recording.temperature_c
        if step.outcome == "bank conflict":
            bank = step.descriptors[0].src.bank
            return (
                f"{self._who} reads and writes bank {bank} at once, so the MXUs stall for a row cycle of {self._took}."
            )
        why = "With no cycle in common the MXUs are out of step"
        if car.timing_offset:
            needed = counted(self._recording.needed_offset_cycles, "cycle")
            given = self._recording.condition.offset_cycles
            why = f"At {temperature_c:g} °C the MXUs need an offset of {needed} and were given {given}"
        return f"{why}, so they stall for {self._took} to drain and refill."

    def _garbage(self, step: LessonStep) -> str:
        why = self._illegality(step.descriptors[0])
        return f"{self._who} writes garbage, without raising an error: its {why}."

    def _execute(self, step: LessonStep) -> str:
        sent = step.descriptors[0]
        mxus = sum(piece.track.endswith("/MXU") and piece.descriptor == sent.number for piece in self._recording.slices)
        who = f"All {mxus} MXUs run {self._who} on the same cycle" if mxus > 1 else f"The MXU runs {self._who}"
        if step.pair is not None:
            who = f"Pair {step.pair} runs {step.who}"
        elif mxus > 1 and not self._hardware.car.timing_offset:
            who = f"Back in step, all {mxus} MXUs run {self._who}"
        return f"{who}, from bank {sent.src.bank} to bank {sent.dst.bank}, in {self._took}."

    def _done(self, step: LessonStep) -> str:
        whose = "the" if step.pair is None else f"pair {step.pair}'s"
        news = f"The reply that says that {whose} work is done takes {self._took} to reach the host."
        is_early = any(piece.name == "remap" for piece in self._recording.slices) and not self._has_ended("remap")
        return f"{news} It leaves while the ack is still on its way." if is_early else news

    def _remap(self, step: LessonStep) -> str:
        software = "waits" if self._hardware.moe.wait_for_ack else "does not wait"
        return (
            f"To carry out {self._who}, the CAR asks the HBM controllers to point the address window at "
            f"expert {self._expert}; their ack will take {self._took}, and software {software}."
        )

    def _ack(self, step: LessonStep) -> str:
        return f"The ack (CAR_ACK_REMAP) is back: only from now on does the window lead to expert {self._expert}."

    def _check(self, step: LessonStep) -> str:
        return f"A health check of {self._took} makes sure that the remap did not break the CAR."

    def _load(self, step: LessonStep) -> str:
        if step.outcome == "stale":
            return (
                f"{self._who} loads before the ack, through the old mapping: it gets garbage in place of expert "
                f"{self._expert}, and no error."
            )
        return (
            f"{self._who} loads after the ack, through the new mapping, and gets the weights of expert {self._expert}."
        )

    def _drop(self, step: LessonStep) -> str:
        return f"The CAR drops {self._who} without an error, while its status register reads OK."

    def _answer(self, step: LessonStep) -> str:
        return f"The answer to {self._who} comes back around the ring in {self._took}."

    def _timeout(self, step: LessonStep) -> str:
        if not self._has_ended("drop"):
            return f"After {self._took} the test {self._who} times out: the CAR is alive, but did not let it through."
        return f"After {self._took}, a cycle more than a healthy CAR needs, the test {self._who} still has no answer."

    def _healthy(self, step: LessonStep) -> str:
        return f"After {self._took} the host knows that the test came back, and so that the CAR is alive."

    def _alarm(self, step: LessonStep) -> str:
        return (
            f"After {self._took} the host has the error CAR_SILENT_FAIL, and can reset the CAR, "
            f"which takes {self._hardware.car.reset_ms:g} ms."
        )

    @property
    def _expert(self) -> int:
        expert: int = self._slice.detail["experts"][0]
        return expert

    def _has_ended(self, name: str) -> bool:
        """Tells whether a slice of that name has ended when the current slice begins."""
        return any(piece.name == name and piece.end_ps <= self._slice.start_ps for piece in self._recording.slices)

    def _is_test(self, step: LessonStep) -> bool:
        return self._recording.is_test(step.number)
