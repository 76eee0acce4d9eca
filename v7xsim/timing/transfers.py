"""What moves between groups: activations from stage to stage, and KV from prefill to decode."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from v7xsim.hardware.fabric.links import count_bytes
from v7xsim.hardware.fabric.plan import Schedule, Use
from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.fabric.traffic import Message
from v7xsim.hardware.fluid import BankName
from v7xsim.hardware.hbm.bank import Refresh
from v7xsim.hardware.hbm.stacks import Prices
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.counters import Counters, new_counters
from v7xsim.models.operators import ACTIVATION_BYTES
from v7xsim.runtime.program import Program
from v7xsim.units import ps_per_byte


def activations(
    planner: Planner, condition: Condition, sender: Program, receiver: Program, tokens: int
) -> tuple[Schedule, Counters]:
    """Each chip of a stage sends the step's activations to its counterpart."""
    size_bytes = (tokens + sender.padding(tokens)) * sender.shard.shape.hidden * ACTIVATION_BYTES
    messages = [(*chips, size_bytes) for chips in zip(sender.stage.chips, receiver.stage.chips, strict=True)]
    schedule, counters = planner.transfer(planner.network(condition), messages), new_counters()
    count_bytes(counters, schedule)
    return schedule, counters


def through_banks(
    schedule: Schedule, condition: Condition, messages: Sequence[Message], programs: Mapping[int, Program]
) -> tuple[Schedule, dict[int, float]]:
    """KV goes no faster than the banks that hold it, on the chips in `programs`. Also returns each bank's bytes."""
    chip_bytes: dict[int, float] = defaultdict(float)
    for *chips, size_bytes in messages:
        for chip in programs.keys() & chips:
            chip_bytes[int(chip)] += size_bytes
    hbm = next(iter(programs.values())).hardware.hbm
    bank_ps_per_byte = Prices(hbm).ps_per_byte("sequential") / (1 - Refresh(hbm, condition.refresh_window_ms).share)
    uses: dict[Any, Use] = {}
    bank_bytes: dict[int, float] = defaultdict(float)
    # The chips of a stage work in step, so the one with the most bytes stands for all.
    for chip, size_bytes in sorted(chip_bytes.items(), key=lambda item: item[1]):
        first_chip, banks = programs[chip].stage.chips[0], programs[chip].pools[0]
        for bank in banks:
            uses[BankName(first_chip, bank)] = Use(size_bytes / len(banks) * bank_ps_per_byte, size_bytes / len(banks))
            bank_bytes[bank] += size_bytes / len(banks)
        if hbm.chip_bandwidth_gb_s:
            uses[BankName(first_chip, hbm.banks)] = Use(size_bytes * ps_per_byte(hbm.chip_bandwidth_gb_s), size_bytes)
    busy_ps = max(schedule.busy_ps, *(use.busy_ps for use in uses.values()))
    return schedule._replace(busy_ps=busy_ps, uses={**schedule.uses, **uses}), bank_bytes
