"""Batching policies, one to a file."""

from collections.abc import Callable

from v7xsim.config.plugins import choose
from v7xsim.runtime.split import Role
from v7xsim.serving.schedulers.base import Scheduler
from v7xsim.serving.schedulers.chunked import Chunked
from v7xsim.serving.schedulers.disaggregated import DecodeSide
from v7xsim.serving.schedulers.prefill_first import PrefillFirst
from v7xsim.serving.schedulers.static import Static

SCHEDULERS: dict[str, Callable[[], Scheduler]] = {
    "chunked": Chunked,
    "prefill-first": PrefillFirst,
    "static": Static,
    "disaggregated": Chunked,
}


def make_scheduler(policy: str, role: Role) -> Scheduler:
    return DecodeSide() if role == "decode" else choose("scheduler", policy, SCHEDULERS, "scheduler.policy")()
