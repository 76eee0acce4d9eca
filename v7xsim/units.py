"""Units. The clock counts integer picoseconds."""

NS = 1_000
US = 1_000_000
MS = 1_000_000_000
S = 1_000_000_000_000

GB = 10**9
MIB = 2**20
GIB = 2**30

as_float = float  # of a time on the clock; compiled modules get a quicker one from `units.pxd`


def ps_per_byte(bandwidth_gb_s: float) -> float:
    return S / (bandwidth_gb_s * GB)
