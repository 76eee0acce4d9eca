"""Scheduling policies, one to a file."""

from collections.abc import Callable
from typing import Any

from v7xsim.config.plugins import choose
from v7xsim.errors import InputError
from v7xsim.runtime.split import Role
from v7xsim.serving.schedulers.chunked import Chunked
from v7xsim.serving.schedulers.disaggregated import DecodeSide
from v7xsim.serving.schedulers.plan_adapter import PlanAdapter
from v7xsim.serving.schedulers.policy import SchedulingPolicy
from v7xsim.serving.schedulers.prefill_first import PrefillFirst
from v7xsim.serving.schedulers.static import Static

SCHEDULERS: dict[str, Callable[[], Any]] = {
    "chunked": Chunked,
    "prefill-first": PrefillFirst,
    "static": Static,
    "disaggregated": Chunked,
}


def make_policy(name: str, role: Role) -> SchedulingPolicy:
    if role == "decode":
        return DecodeSide()
    policy: SchedulingPolicy = choose("scheduler", name, SCHEDULERS, "scheduler.policy")()
    if hasattr(policy, "plan"):
        return PlanAdapter(policy.plan, getattr(policy, "every_step", False))
    if not hasattr(policy, "schedule"):
        raise InputError(f"The scheduler {name!r} needs a method schedule(self, queues, batch).")
    return policy
