"""Scheduling policies, one to a file."""

from collections.abc import Callable
from typing import Any

from v7xsim.config.plugins import instance_of
from v7xsim.runtime.split import Role
from v7xsim.serving.schedulers.chunked import Chunked
from v7xsim.serving.schedulers.disaggregated import DecodeSide
from v7xsim.serving.schedulers.plugins import PlanPlugin, SchedulePlugin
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
    policy: SchedulingPolicy = instance_of("scheduler", name, SCHEDULERS, "schedule", "plan")
    if name in SCHEDULERS:
        return policy
    return PlanPlugin(policy) if hasattr(policy, "plan") else SchedulePlugin(policy)
