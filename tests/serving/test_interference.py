"""Whether the groups of a deployment can get in each other's way, as judged before the run."""

import pytest
from support import tiny

from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.runs.interference import stages_share_links

THREE_PAIRS = {"parallel.tensor": 2, "parallel.data": 3, "hardware.collectives.all_reduce": "auto"}


@pytest.mark.parametrize(("kind", "are_shared"), [("ring-tree", False), ("mesh", True)])
def test_idle_chips_are_shared_only_if_data_can_pass_through_them(kind, are_shared):
    """The ring-tree's idle pair hangs off the host, as a dead end. In a mesh, every group can relay through it."""
    deployment = Deployment(tiny(THREE_PAIRS | {"hardware.topology.kind": kind}))
    assert stages_share_links(deployment) == are_shared
