"""Makes a quiz. The seed chooses the node's figures and the descriptors, and the simulator gives every answer."""

from collections.abc import Collection

from pydantic import Field

from v7xsim.config.dispatch import CarConfig
from v7xsim.config.hardware import Hardware
from v7xsim.config.loading import load_scenario
from v7xsim.config.parameters import scenario_parameters
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.hardware.hbm.address import REGION_IDS, REGION_NAMES, Address
from v7xsim.hardware.state import best_offset_cycles
from v7xsim.metrics.record import Record
from v7xsim.randomness import stream
from v7xsim.teach import catalogue
from v7xsim.teach.catalogue import own_plan
from v7xsim.teach.play import play
from v7xsim.teach.program import BANKS, HostCommand, buffer
from v7xsim.teach.quiz_rules import INSTANT_LINK_GB_S, node_facts, protocol_rules
from v7xsim.teach.quiz_working import decoding, narrated, time_sum
from v7xsim.teach.record import Buffer, LessonRecord, LessonStep, Value, having, ns
from v7xsim.teach.setup import Setup, teaching_hardware
from v7xsim.version import FORMAT, Format

# The settings that the problems assume, unless the lecturer overrides them. None restores the preset's value.
_PROTOCOL = {
    catalogue.VALIDATION: True,
    catalogue.OFFSET: True,
    catalogue.TRACKING: True,
    catalogue.RULE: "reorder",
    "hardware.car.conservative_mode": False,
    "hardware.car.queue_depth": None,
    catalogue.PACKING: None,
}
# Unless the lecturer sets one of these keys, a packet takes only the PCIe latency, so that all times are simple sums.
_PACKET_KEYS = {f"hardware.host.{name}" for name in ("bandwidth_gb_s", "descriptor_bytes", "packet_overhead_bytes")}
_LARGEST_BATCH = 5
_PACKING_BATCH = 4  # the largest batch of the problem on packing rules


class Problem(Record):
    question: str
    answer: str
    working: list[str]
    runs: dict[str, LessonRecord] = Field(exclude=True)  # the runs whose timelines the student draws, by their captions


class Quiz(Record):
    format: Format = FORMAT
    seed: int
    facts: list[str]
    rules: list[str]
    problems: list[Problem]
    example: LessonRecord = Field(exclude=True)  # shows how to draw a timeline


def make_quiz(scenario: Scenario, overridden: Collection[str] = ()) -> Quiz:
    """Makes the quiz of the scenario's seed.

    The keys in `overridden` keep the scenario's values and are not drawn at random, even if those values are the
    preset's.
    """
    teaching_hardware(scenario)
    maker = _ProblemMaker(scenario, overridden)
    kinds = (maker.address, maker.timing, maker.retry, maker.verdicts, maker.strict, maker.heat)
    problems = [kind() for kind in kinds]
    return Quiz(
        seed=scenario.seed,
        facts=node_facts(maker.hardware),
        rules=protocol_rules(maker.hardware),
        problems=problems,
        example=maker.example(),
    )


def _refuse_what_the_problems_cannot_use(hardware: Hardware) -> None:
    car = hardware.car
    least_budget_w = hardware.power.idle_w + _PACKING_BATCH * car.descriptor_power_w
    needs = {
        f"{catalogue.VALIDATION} to be true": car.validation,
        f"{catalogue.OFFSET} to be true": car.timing_offset,
        f"{catalogue.PACKING} to be at least {_LARGEST_BATCH}": car.packing >= _LARGEST_BATCH,
        f"hardware.car.queue_depth to be at least {_LARGEST_BATCH}": car.queue_depth >= _LARGEST_BATCH,
        "hardware.car.descriptor_power_w to be above 0": car.descriptor_power_w > 0,
        f"{catalogue.BUDGET} to be at least {least_budget_w:g}": car.power_budget_w >= least_budget_w,
        "hardware.car.hot_offset_cycles to be above cool_offset_cycles, and hardware.car.conservative_above_c to be "
        "high enough for a stale offset to be too short": bool(_telling_temperatures_c(car)),
    }
    for need, is_met in needs.items():
        if not is_met:
            raise InputError(f"The quiz's problems need {need}. Remove that setting, or change it.")


def _telling_temperatures_c(car: CarConfig) -> list[float]:
    """Lists temperatures at which a stale offset is too short, and conservative mode does not replace it."""
    span = max(car.hot_offset_cycles - car.cool_offset_cycles, 1)
    # None is half way between two offsets, where a student could round either way.
    shares = ((cycles - less) / span for cycles in range(1, span + 1) for less in (0, 0.2, 0.4))
    temperatures_c = (round(car.cool_c + share * (car.hot_c - car.cool_c), 1) for share in shares)
    return [
        each
        for each in temperatures_c
        if best_offset_cycles(car, each) > car.cool_offset_cycles
        and not (car.conservative_mode and each > car.conservative_above_c)
    ]


class _ProblemMaker:
    """Draws a node from the seed, and has a method that makes each kind of problem on it."""

    def __init__(self, scenario: Scenario, overridden: Collection[str]) -> None:
        self._random = stream(scenario.seed, "quiz")
        figures: dict[str, float] = {
            "hardware.host.latency_ns": self._between(4, 20) * 50,
            "hardware.car.validate_ns": self._between(1, 6),
            "hardware.car.hop_ns": self._between(1, 3),
            "hardware.car.miss_stall_cycles": self._between(5, 16),
            "hardware.host.issue_ns": 0,
        }
        changed = {parameter.key for parameter in scenario_parameters(scenario) if parameter.origin == "user"}
        if not _PACKET_KEYS & {*changed, *overridden}:
            figures["hardware.host.bandwidth_gb_s"] = INSTANT_LINK_GB_S
        own = _PROTOCOL | {key: value for key, value in figures.items() if key not in changed}
        self._scenario = load_scenario(scenario, {key: value for key, value in own.items() if key not in overridden})
        self.hardware = self._scenario.hardware
        _refuse_what_the_problems_cannot_use(self.hardware)

    def example(self) -> LessonRecord:
        return self._run([self._valid_command()])

    def address(self) -> Problem:
        region = self._between(1, len(REGION_IDS))
        own = getattr(self.hardware.hbm.regions, REGION_NAMES[region]).banks
        bank = int(self._random.choice(own)) if self._between(0, 1) else self._between(0, BANKS - 1)
        command = self._valid_command()._replace(src=Address(region, bank, self._between(1, 4095) * 256))
        run, src = self._run([command]), Buffer.at(command.src)
        return Problem(
            question=f"A descriptor has src {src.address} and dst {Buffer.at(command.dst).address}. Give the region, "
            "bank and address offset of src, and the CAR's verdict.",
            answer=f"Region 0x{region:02x} ({src.region_name}), bank {bank}, address offset 0x{src.offset:x}; "
            f"{_verdicts(run)[0]}.",
            working=[*decoding(src), *narrated(run.steps[1:2])],
            runs={"": run},
        )

    def timing(self) -> Problem:
        command = self._valid_command()
        run = self._run([command])
        arrived_ns, execution = run.steps[0].end_ns, _first(run, "execute")
        return Problem(
            question=f"A descriptor reads bank {command.src.bank} and writes bank {command.dst.bank}. How long "
            "after it "
            "reaches the CAR do the MXUs start, and how long after it reaches the CAR do they finish?",
            answer=f"They start after {ns(execution.time_ns - arrived_ns)} ns and finish after "
            f"{ns(execution.end_ns - arrived_ns)} ns.",
            working=[
                *narrated(run.steps[:-1]),
                f"To the start: {time_sum(run, execution, arrived_ns, execution.time_ns)}.",
                f"To the finish: {time_sum(run, execution, arrived_ns, execution.end_ns)}.",
            ],
            runs={"": run},
        )

    def retry(self) -> Problem:
        command = self._valid_command()
        run, careful = self._run([command._replace(dst=command.src)]), self._run([command])
        phases = ", ".join(step.phase for step in run.steps if step.phase not in ("offset", "done"))
        on_time = _first(careful, "execute")
        late_start_ns, start_ns = _first(run, "execute").time_ns, on_time.time_ns
        late_ns = late_start_ns - start_ns
        return Problem(
            question=f"A descriptor reads and writes bank {command.src.bank}. List the phases that it goes through, "
            "including any retry. How much later do the MXUs start than if the host had kept the banks apart?",
            answer=f"{phases.capitalize()}; {ns(late_ns)} ns later.",
            working=[
                *narrated(run.steps[:-1]),
                f"With the banks apart, the MXUs start at {time_sum(careful, on_time, 0, start_ns)}.",
                f"The retry makes them {ns(late_start_ns)} − {ns(start_ns)} = {ns(late_ns)} ns later.",
            ],
            runs={"In one bank": run, "With the banks apart": careful},
        )

    def verdicts(self) -> Problem:
        """One descriptor has a bank conflict, one an illegal address, and the budget is too small for the rest."""
        commands = [self._valid_command() for _ in range(_LARGEST_BATCH)]
        conflicting, illegal = self._random.choice(len(commands), 2, replace=False)
        commands[conflicting] = commands[conflicting]._replace(dst=commands[conflicting].src)
        if foreign := [bank for bank in range(BANKS) if bank not in self.hardware.hbm.regions.activations.banks]:
            commands[illegal] = commands[illegal]._replace(dst=buffer(int(self._random.choice(foreign))))
        room = self._between(1, _LARGEST_BATCH - 3)
        budget_w = self.hardware.power.idle_w + (room + 0.5) * self.hardware.car.descriptor_power_w
        run = self._run(commands, {catalogue.BUDGET: budget_w})
        return Problem(
            question=f"With a budget of {budget_w:g} W, one batch holds {_listed(commands)}. Give the first "
            "verdict on each, with the reason for each rejection.",
            answer="; ".join(f"D{number} {verdict}" for number, verdict in sorted(_verdicts(run).items())) + ".",
            working=narrated(_first_validation(run)),
            runs={"": run},
        )

    def strict(self) -> Problem:
        """At least two descriptors write the same bank, so the two packing rules differ."""
        commands = [self._valid_command() for _ in range(self._between(3, _PACKING_BATCH))]
        first, second = self._random.choice(len(commands), 2, replace=False)
        while commands[second].dst != commands[first].dst:
            commands[second] = self._valid_command()
        runs = {rule: self._run(commands, {catalogue.RULE: rule}) for rule in ("strict", "reorder")}
        accepted = {rule: list(_verdicts(run).values()).count("accepted") for rule, run in runs.items()}
        lasts = {rule: having(run.steps, "execute")[-1] for rule, run in runs.items()}
        ends = {rule: ns(last.end_ns) for rule, last in lasts.items()}
        working = []
        for rule, run in runs.items():
            last = lasts[rule]
            working += [f"{rule}: {step.text}" for step in _first_validation(run)]
            working.append(f"{rule}: {last.who} is the last, and finishes at {time_sum(run, last, 0, last.end_ns)}.")
        return Problem(
            question=f"One batch holds {_listed(commands)}. How many are accepted at the first attempt under the "
            "strict rule, and how many under reorder? Under each rule, when does the last one finish executing?",
            answer=f"{accepted['strict']} under strict, {accepted['reorder']} under reorder. The last finishes at "
            f"{ends['strict']} ns under strict, and at {ends['reorder']} ns under reorder.",
            working=working,
            runs={f"Under {rule}": run for rule, run in runs.items()},
        )

    def heat(self) -> Problem:
        car, command = self.hardware.car, self._valid_command()
        temperature_c = float(self._random.choice(_telling_temperatures_c(car)))
        stale, queried = (
            self._run([command], {catalogue.TEMPERATURE: temperature_c, catalogue.TRACKING: tracks})
            for tracks in (False, True)
        )
        after_ns, working = [], []
        for name, run in (("stale", stale), ("queried", queried)):
            dispatched_ns, execution = _first(run, "dispatch").end_ns, _first(run, "execute")
            after_ns.append(ns(execution.time_ns - dispatched_ns))
            working += [f"{name}: {step.text}" for step in run.steps if step.phase in ("offset", "stall")]
            if having(run.steps, "stall"):
                working.append(f"{name}: The delay is {time_sum(run, execution, dispatched_ns, execution.time_ns)}.")
        return Problem(
            question=f"The chips warm up to {temperature_c:g} °C. How long after a descriptor's dispatch ends does "
            f"execution begin if software still uses the timing offset for {car.cool_c:g} °C, and how long if it "
            "queries the offset?",
            answer=f"{after_ns[0]} ns with the stale offset, {after_ns[1]} ns with the queried one.",
            working=working,
            runs={"With the stale offset": stale, "With the queried offset": queried},
        )

    def _between(self, least: int, most: int) -> int:
        return int(self._random.integers(least, most + 1))

    def _valid_command(self) -> HostCommand:
        src, dst = self._random.choice(self.hardware.hbm.regions.activations.banks, 2, replace=False)
        return HostCommand(buffer(int(src)), buffer(int(dst)))

    def _run(self, commands: list[HostCommand], settings: dict[str, Value] | None = None) -> LessonRecord:
        return play(Setup("quiz", own_plan(commands), self._scenario, settings or {}))


def _first(run: LessonRecord, phase: str) -> LessonStep:
    return having(run.steps, phase)[0]


def _first_validation(run: LessonRecord) -> list[LessonStep]:
    return [step for step in having(run.steps, "validate") if step.time_ns == _first(run, "validate").time_ns]


def _verdicts(run: LessonRecord) -> dict[int, str]:
    return {
        sent.number: "accepted" if step.outcome == "accepted" else f"rejected ({step.outcome})"
        for step in _first_validation(run)
        for sent in step.descriptors
    }


def _listed(commands: list[HostCommand]) -> str:
    return ", ".join(
        f"D{number} (bank {command.src.bank} to {command.dst.bank})" for number, command in enumerate(commands)
    )
