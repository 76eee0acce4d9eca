"""A step's cost: its time, and its counters as *terms*, each a remembered entry and a weight.

Terms are packed into bytes, so a part of a step that recurs is built once.
"""

from v7xsim.metrics import packing

Terms = bytes
Part = tuple[Terms, float]  # of a step, with its time in ps


def negated(part: Part) -> Part:
    return packing.scaled(part[0], -1), -part[1]


class Cost:
    """What a step's prefill adds to its decodes is kept apart, which tells the two phases apart in results.

    So is its set-up (KV copies, a new batch size), which a repeat of the same step would not pay again.
    """

    __slots__ = ("prefill_ps", "prefill_terms", "setup_ps", "setup_terms", "terms", "time_ps")

    def __init__(self, terms: Terms = b"", time_ps: float = 0.0) -> None:
        self.terms = terms
        self.time_ps = time_ps  # with the prefill, and without the set-up
        self.prefill_terms = self.setup_terms = b""
        self.prefill_ps = self.setup_ps = 0.0

    def count(self, entry: int, amount: float) -> None:
        self.terms = packing.join(self.terms, packing.term(entry, amount))

    def spend(self, entry: int, time_ps: float) -> None:
        self.time_ps += time_ps
        self.terms = packing.join(self.terms, packing.term(entry, time_ps))

    def add(self, terms: Terms, time_ps: float) -> None:
        self.time_ps += time_ps
        self.terms = packing.join(self.terms, terms)

    def add_prefill(self, terms: Terms, time_ps: float) -> None:
        self.time_ps += time_ps
        self.prefill_ps += time_ps
        self.prefill_terms = packing.join(self.prefill_terms, terms)

    def add_setup(self, terms: Terms, time_ps: float) -> None:
        self.setup_ps += time_ps
        self.setup_terms = packing.join(self.setup_terms, terms)

    def add_cost(self, other: "Cost") -> None:
        """Adds all parts of another cost, with its set-up."""
        self.time_ps += other.time_ps
        self.prefill_ps += other.prefill_ps
        self.terms = packing.join(self.terms, other.terms)
        self.prefill_terms = packing.join(self.prefill_terms, other.prefill_terms)
        self.add_setup(other.setup_terms, other.setup_ps)

    def scaled(self, factor: float) -> "Cost":
        """Without its set-up."""
        cost = Cost(packing.scaled(self.terms, factor), (self.time_ps - self.prefill_ps) * factor)
        cost.add_prefill(packing.scaled(self.prefill_terms, factor), self.prefill_ps * factor)
        return cost

    def whole(self) -> Terms:
        return self.terms + self.prefill_terms + self.setup_terms
