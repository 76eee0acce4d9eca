"""Makes the KV policy that a scenario names."""

from typing import Any

from v7xsim.config.plugins import choose
from v7xsim.errors import InputError
from v7xsim.metrics.counters import Counters
from v7xsim.randomness import Random
from v7xsim.runtime.deployment import Instance
from v7xsim.serving.kv.memory import KvMemory
from v7xsim.serving.kv.paged import Paged
from v7xsim.serving.kv.policy import KvPolicy
from v7xsim.serving.kv.two_buffer import TwoBuffer

KV_POLICIES: dict[str, Any] = {"two-buffer": TwoBuffer, "paged": Paged}


def make_kv_policy(instance: Instance, counters: Counters, random: Random) -> KvPolicy:
    program = instance.programs[0]
    config = program.hardware.kv
    # Stages can differ by a layer; the fullest sets the sizes.
    token_bytes = [max(sizes) for sizes in zip(*(each.kv_bytes_per_token() for each in instance.programs), strict=True)]
    memory = KvMemory(instance.pool_capacities, program.windows, token_bytes)
    chosen = choose("kv_policy", config.policy, KV_POLICIES, "hardware.kv.policy")
    if chosen is TwoBuffer:
        return TwoBuffer(memory, program, counters, random)
    if chosen is Paged:
        return Paged(memory, config, counters)
    if not isinstance(chosen, type) or not hasattr(chosen, "allocate"):
        raise InputError(f"The kv_policy {config.policy!r} must be a class with allocate(self, request, tokens).")
    with_defaults: KvPolicy = type(chosen.__name__, (chosen, KvPolicy), {})(memory)
    with_defaults.memory = memory
    return with_defaults
