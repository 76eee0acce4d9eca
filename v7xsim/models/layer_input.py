"""What a step asks of one layer."""

from typing import NamedTuple

from v7xsim.models.operators import ExpertLoad, Spread


class Attended(NamedTuple):
    """The tokens that all the decodes read from one cache, and the banks that hold them."""

    tokens: float
    spread: Spread = ()


class LayerInput(NamedTuple):
    tokens: float
    padding: float = 0
    decodes: float = 0
    attended: tuple[Attended, ...] = ()  # in each of the layer's caches
    chunks: tuple[tuple[float, float], ...] = ()  # prefill, as `prompt_pieces` cuts it
    experts: ExpertLoad | None = None
    state_spread: Spread = ()
    group_rows: float = 0  # that reach the experts, where other chips have other tokens

    @property
    def rows(self) -> float:
        return self.tokens + self.padding

    @property
    def routed_rows(self) -> float:
        return self.group_rows or self.rows
