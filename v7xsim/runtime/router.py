"""Decides which experts a step's tokens go to. Expert e is picked with a weight of (e + 1) ** -skew.

An expert occupies one slot on some chip. A redundant expert has several slots, which share its tokens. An expert is
"hit" if at least one token goes to it.
"""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from v7xsim.hardware.fabric.collectives.exchange import Picks
from v7xsim.metrics.distribution import Floats
from v7xsim.models.blocks import Mlp
from v7xsim.models.operators import ExpertLoad, Spread
from v7xsim.randomness import Random, stream
from v7xsim.runtime.expert_layout import ExpertLayout
from v7xsim.runtime.redundancy import Slots, replicate

_SAMPLED_PICKS = 2**18
_EXACT_TOKENS = 8
_MOST_SAMPLES_KEPT = 16
_SAMPLES: dict[tuple[float, ...], Floats] = {}  # a search builds hundreds of routers, which need only a few samples


class ExpertRouter:
    """Gives the load that expert routing puts on the busiest chip, either drawn at random or as a mean."""

    def __init__(self, mlp: Mlp, skew: float, groups: int, layout: ExpertLayout, layers: int) -> None:
        """Slot s lives on the chips of group s mod `groups`."""
        self._mlp = mlp
        self._groups = groups
        self._slots = slots = groups * len(layout.entries)
        self._layers = layers
        self._log_weights = -skew * np.log(np.arange(1, mlp.experts + 1))
        self._sample_key = (mlp.experts, mlp.active_experts, skew, slots, groups)
        self._own_banks = not layout.interleaved_banks
        # Interleaved experts load every bank alike, as if there were one.
        homes = [layout.addresses[slot // groups].bank * self._own_banks for slot in range(slots)]
        self._banks = sorted(set(homes))
        self._place = np.zeros((slots, groups, len(self._banks)))
        for slot, bank in enumerate(homes):
            self._place[slot, slot % groups, self._banks.index(bank)] = 1
        self._moments = lru_cache(maxsize=4096)(self._moments_for)

    def draw(self, tokens: float, layers: int, random: Random) -> list[ExpertLoad]:
        """Draws the routing of `tokens` tokens in each of `layers` layers."""
        loads = []
        for hit in self._first_hits(layers, random) <= tokens:
            counts = np.tensordot(hit, self._place, 1)
            busiest = counts[np.lexsort((counts.sum(axis=1), counts.max(axis=1)))[-1]]
            spread = tuple(
                (bank, count / busiest.sum()) for bank, count in zip(self._banks, busiest.tolist(), strict=True)
            )
            loads.append(self._load(busiest.sum(), counts.sum(), spread, tuple(np.flatnonzero(hit).tolist())))
        return loads

    def typical(self, tokens: float, deviations: float = 0.0, bank_rates: Sequence[float] = ()) -> ExpertLoad:
        """The load of the average layer, in a step whose routing is `deviations` standard deviations from the mean.

        If banks differ in speed, the load of the bank that takes longest is moved to the slowest bank, and scaled so
        that it takes the same time there.
        """
        rates = {bank: bank_rates[bank] if bank_rates and self._own_banks else 1.0 for bank in self._banks}
        banks = sorted(rates, key=rates.__getitem__)
        weights = tuple(rates[banks[0]] / rate for rate in rates.values())
        means, spreads = self._moments(tokens, weights)
        in_bank, on_chip, everywhere = np.maximum(means + deviations * spreads, [min(weights), 1, 1]).tolist()
        most = min(max(in_bank / on_chip, 1 / sum(1 / weight for weight in weights)), 1)
        others = (1 - most) / max(len(banks) - 1, 1)
        spread = tuple((bank, others if index else most) for index, bank in enumerate(banks))
        return self._load(on_chip, everywhere, spread, tuple(range(min(round(everywhere), self._slots))))

    def varies(self, tokens: float) -> bool:
        return bool(self._moments(min(tokens, self._saturating_tokens), (1.0,) * len(self._banks))[1].any())

    @cached_property
    def _saturating_tokens(self) -> float:
        """With this many tokens every slot is hit in every sampled layer, so more tokens change nothing."""
        return float(self._sample.max())

    def bank_shares(self, tokens: float) -> Spread:
        """Each bank's share of the experts hit, over many steps. Empty when experts are interleaved."""
        if not self._own_banks:
            return ()
        hits = np.tensordot((self._sample <= tokens).mean(axis=0), self._place, 1).sum(axis=0)
        return tuple(zip(self._banks, (hits / hits.sum()).tolist(), strict=True))

    def _load(self, on_chip: float, everywhere: float, spread: Spread, experts: tuple[int, ...]) -> ExpertLoad:
        share = min(everywhere / self._groups / on_chip, 1.0)
        spread = tuple((bank, float(part)) for bank, part in spread) if self._own_banks else ()
        return ExpertLoad(float(on_chip), self._pairs_share, spread, float(share), experts)

    def _moments_for(self, tokens: float, weights: tuple[float, ...]) -> tuple[Floats, Floats]:
        counts = np.tensordot(self._sample <= tokens, self._place, 1)
        on_chips = counts.sum(axis=2)
        busiest = (counts.max(axis=2) * (self._slots + 1) + on_chips).argmax(axis=1)
        layers = np.arange(len(counts))
        in_bank = (counts[layers, busiest] * weights).max(axis=1)
        loads = np.array([in_bank, on_chips[layers, busiest], on_chips.sum(axis=1)])
        return loads.mean(axis=1), loads.std(axis=1) / np.sqrt(self._layers)

    @cached_property
    def picks(self) -> Picks:
        by_group = np.tensordot(self._chances, self._place, 1).sum(axis=1)
        return Picks(self._mlp.active_experts, self._slots, tuple((by_group / by_group.sum()).tolist()))

    @cached_property
    def _pairs_share(self) -> float:
        return max(self.picks.chip_shares)

    @cached_property
    def _replicas(self) -> Slots:
        return replicate(self._expert_chances, self._slots, self._groups)

    @cached_property
    def _chances(self) -> Floats:
        """The probability that one token goes to each slot."""
        chances: Floats = self._expert_chances[self._replicas.experts] / self._replicas.counts
        return chances

    @cached_property
    def _expert_chances(self) -> Floats:
        if not self._log_weights.any():
            return np.full(self._mlp.experts, self._mlp.active_experts / self._mlp.experts)
        picks = self._picks((_SAMPLED_PICKS // self._mlp.experts,), stream(0, "expert chances"))
        chances: Floats = np.maximum(picks.mean(axis=0), 1e-6)
        return chances

    @cached_property
    def _sample(self) -> Floats:
        # This sample represents the distribution, so it is the same for every seed.
        if (sample := _SAMPLES.get(self._sample_key)) is None:
            if len(_SAMPLES) >= _MOST_SAMPLES_KEPT:
                _SAMPLES.clear()
            sample = self._first_hits(_SAMPLED_PICKS // self._mlp.experts // 2, stream(0, "expert sample"))
            _SAMPLES[self._sample_key] = sample
        return sample

    def _first_hits(self, layers: int, random: Random) -> Floats:
        """For each layer and slot, draws the number of the first token that goes to it.

        The first few tokens are routed exactly. After those, the slots are treated as independent.
        """
        picks = self._picks((_EXACT_TOKENS, layers), random)
        if self._slots > self._mlp.experts:
            experts, numbers, counts = self._replicas
            picks = picks[..., experts] & ((random.random(picks.shape)[..., experts] * counts).astype(int) == numbers)
        later = _EXACT_TOKENS + random.geometric(self._chances, (layers, self._slots))
        return np.where(picks.any(axis=0), picks.argmax(axis=0) + 1, later).astype(np.float64)

    def _picks(self, shape: tuple[int, ...], random: Random) -> NDArray[np.bool_]:
        # The top k of weights with Gumbel noise are k draws without replacement.
        scores = self._log_weights + random.gumbel(size=(*shape, self._mlp.experts))
        active = self._mlp.active_experts
        picks: NDArray[np.bool_] = scores >= np.partition(scores, -active, axis=-1)[..., -active, None]
        return picks
