"""A topology: v7xsim run --plugin hypercube.py --set hardware.topology.kind=hypercube"""

import v7xsim


@v7xsim.register("topology", "hypercube")
def hypercube(topology):
    """Chips are neighbours if their numbers differ in one bit."""
    ports = topology.chips.bit_length() - 1
    if topology.chips != 2**ports:
        raise v7xsim.InputError("hardware.topology.chips must be a power of two.")
    # As in the built-in kinds, a chip's links share its bandwidth unless each has a rate of its own.
    bandwidth_gb_s = topology.link_bandwidth_gb_s or topology.chip_bandwidth_gb_s / max(ports, 1)
    return [
        {"a": chip, "b": chip | 2**bit, "bandwidth_gb_s": bandwidth_gb_s, "latency_ns": topology.link_latency_ns}
        for chip in range(topology.chips)
        for bit in range(ports)
        if not chip & 2**bit
    ]
