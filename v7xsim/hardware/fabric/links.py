"""The links as servers that collectives and transfers contend for."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache

from v7xsim.config.hardware import Hardware
from v7xsim.config.plugins import choose
from v7xsim.hardware.fabric import collectives
from v7xsim.hardware.fabric.network import LinkName, Network, Rounds, Schedule
from v7xsim.hardware.simulation import Condition, Simulation
from v7xsim.units import US

Algorithm = Callable[[Sequence[int], float], Rounds]


class Planner:
    """Works out, and remembers, what each collective does to idle links."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._networks: dict[object, Network] = {}
        name = hardware.collectives.all_reduce
        named = collectives.ALL_REDUCES | {"auto": collectives.ring}
        chosen = choose("all_reduce", name, named, "hardware.collectives.all_reduce")
        self._algorithms: dict[str, Sequence[Algorithm]] = {
            "all_reduce": list(collectives.ALL_REDUCES.values()) if name == "auto" else [chosen],
            "all_gather": [collectives.ring_all_gather, collectives.all_to_all],
            "all_to_all": [collectives.all_to_all],
            "mirror": [collectives.mirror],
        }
        self.collective = lru_cache(maxsize=1024)(self._collective)

    def network(self, condition: Condition) -> Network:
        if condition.link_rates not in self._networks:
            self._networks[condition.link_rates] = Network(self._hardware, condition.link_rates)
        return self._networks[condition.link_rates]

    def _collective(
        self, network: Network, kind: str, groups: tuple[tuple[int, ...], ...], size_bytes: float
    ) -> Schedule:
        """The fastest of the algorithms allowed, run by several groups side by side."""

        def side_by_side(algorithm: Algorithm) -> Schedule:
            each = [algorithm(chips, size_bytes) for chips in groups]
            schedule = network.schedule(
                [[m for messages in rounds for m in messages] for rounds in zip(*each, strict=True)]
            )
            library_ps = self._hardware.collectives.ring_us * US * (algorithm is collectives.ring)
            return schedule._replace(duration_ps=schedule.duration_ps + library_ps)

        return min(map(side_by_side, self._algorithms[kind]), key=lambda schedule: schedule.duration_ps)


class Links:
    def __init__(self) -> None:
        self.free_ps: dict[LinkName, float] = defaultdict(float)

    def book(self, sim: Simulation, schedule: Schedule, name: str) -> float:
        """Reserves all the links of a schedule at the first time that suits, and returns its end."""
        free_ps, counters = self.free_ps, sim.counters
        start_ps = max([sim.env.now, *(free_ps[use.link] - use.first_ps for use in schedule.uses)])
        for link, first_ps, last_ps, size_bytes in schedule.uses:
            free_ps[link] = start_ps + last_ps
            counters["link", *link] += size_bytes
            counters["hold", *link] += last_ps - first_ps
            if sim.recorder:
                track = f"links/{link[0]} → {link[1]}"
                sim.recorder.add(track, name, start_ps + first_ps, start_ps + last_ps, bytes=size_bytes)
        counters["cross_pair_bytes"] += schedule.cross_pair_bytes
        return start_ps + schedule.duration_ps
