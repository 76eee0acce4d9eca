"""The builder turns a scenario into a run. It makes each part, and gives it its settings and its neighbours.

Parts are connected only when they are made. Where two parts need each other, the one made later subscribes to the other
through a method.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import TYPE_CHECKING

import simpy

from v7xsim.config.scenario import Scenario
from v7xsim.hardware.dispatch.arbiter import Arbiter
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.hbm.controller import bank_policy
from v7xsim.metrics.statistics import RunMetrics
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.metrics.zone_metrics import ZoneMetrics
from v7xsim.randomness import Random, stream
from v7xsim.runtime.deployment import Deployment, Instance
from v7xsim.runtime.program import Program
from v7xsim.serving.decoding import Decoding
from v7xsim.serving.engine import Engine, StepObserver
from v7xsim.serving.executor import Executor, KvTraffic
from v7xsim.serving.features.cold_start import ColdOverheads
from v7xsim.serving.features.handover_port import EngineSite, HandoverPort
from v7xsim.serving.features.joint_steps import JointSteps, for_each_rank
from v7xsim.serving.features.ranks import EndOfMoment, Rank, RankGroup
from v7xsim.serving.frontend import Frontend
from v7xsim.serving.health.availability import Availability
from v7xsim.serving.health.fault_sites import located_faults
from v7xsim.serving.health.faults import FaultProcess, FaultTargets, changes_node_state
from v7xsim.serving.health.link_faults import LinkFaults
from v7xsim.serving.health.monitor import Monitor
from v7xsim.serving.health.zones import Zones
from v7xsim.serving.kv.manager import KvManager
from v7xsim.serving.kv.paged import Paged
from v7xsim.serving.kv.policies import make_kv_policy
from v7xsim.serving.kv.tier_links import StepWaits, TierLinks, check_host_links
from v7xsim.serving.kv.tiered import TieredKvManager
from v7xsim.serving.kv.tiers import Tiers
from v7xsim.serving.overheads import Overheads
from v7xsim.serving.queues import Queues
from v7xsim.serving.results.instruments import check_watches
from v7xsim.serving.results.observer import Observer
from v7xsim.serving.results.outcomes import Outcomes
from v7xsim.serving.results.step_table import StepTables
from v7xsim.serving.routers import ROUTERS_THAT_READ_ONLY_LOAD, AvoidsFailures, make_router
from v7xsim.serving.runs.interference import contended_car_share, interference_of
from v7xsim.serving.runs.run import Hooks, Run
from v7xsim.serving.scheduler import Scheduler
from v7xsim.serving.schedulers import make_policy
from v7xsim.serving.speedups import Speedups
from v7xsim.serving.speedups.block_counts import MOST_BLOCK_TOKENS, BlockCounts
from v7xsim.serving.speedups.booked_pipeline import BookedPipeline
from v7xsim.serving.speedups.fast_forward import FastForward
from v7xsim.serving.speedups.identical_stages import find_identical_stages
from v7xsim.serving.speedups.interruptible import InterruptibleFastForward
from v7xsim.serving.speedups.lockstep import Lockstep
from v7xsim.serving.speedups.single_timeout import SingleTimeout
from v7xsim.serving.speedups.skipping_clock import SkippingClock
from v7xsim.serving.warmup import Warmup
from v7xsim.timing.contention.runner import CompetingRunner
from v7xsim.timing.event.runner import EventStepRunner
from v7xsim.timing.fast.cost import FastStepCosts
from v7xsim.timing.fast.probe_cache import Probes
from v7xsim.timing.fast.rare_delays import RareDelays
from v7xsim.timing.governed_runner import GovernedRunner
from v7xsim.timing.mean_wait import MeanWaits
from v7xsim.timing.power_limit import Governor
from v7xsim.timing.sharing import Sharing
from v7xsim.timing.stage import Stage
from v7xsim.timing.step_cost import RunContext, StepRunner
from v7xsim.workload.arrivals import Load

if TYPE_CHECKING:
    from v7xsim.serving.features.handover import Handover


def build(
    deployment: Deployment, load: Load, hooks: Hooks, speedups: Speedups | None = None, probes: Probes | None = None
) -> Run:
    check_watches(deployment.scenario)
    check_host_links(deployment.scenario)
    return _Builder(deployment, load, hooks, speedups or Speedups(), probes).run()


class _Builder:
    def __init__(
        self, deployment: Deployment, load: Load, hooks: Hooks, speedups: Speedups, probes: Probes | None
    ) -> None:
        """Makes the parts that all engines share."""
        self.deployment, self.load, self.hooks, self.speedups = deployment, load, hooks, speedups
        self.scenario = scenario = deployment.scenario
        # Data-parallel ranks wait for the same events, so none of them may move the clock.
        has_ranks = any(instance.replica.ranks > 1 for instance in deployment.instances)
        self.env = env = SkippingClock() if speedups.skipping_clock and not has_ranks else simpy.Environment()
        self.metrics = metrics = RunMetrics(scenario.instruments)
        self.faults = located_faults(deployment)
        self.zones = Zones(env, deployment, metrics, {fault.node for fault in self.faults if changes_node_state(fault)})
        self.availability = Availability(env, deployment, metrics.counters)
        self.outcomes = Outcomes(metrics, scenario.targets, hooks.on_request)
        self.warmup = Warmup(scenario.workload, metrics, self.zones, self.outcomes)
        self.end_of_moment = EndOfMoment(env)
        on_table = hooks.on_step_table
        self.step_tables = StepTables(metrics.entries, on_table, hooks.on_prefill_end) if on_table else None
        self.warnings: list[str] = []
        self.stages: list[Stage] = []
        self.governors: dict[Stage, Governor] = {}

        has_stages = sum(len(instance.programs) for instance in deployment.instances) > 1
        shares_probes = speedups.shared_probes and has_stages and scenario.fidelity == "fast" and not scenario.faults
        identical = dict(find_identical_stages(deployment)) if shares_probes else {}
        # One recorder counts for all the stages of a pipeline, so only a replica of one stage can rename its links.
        twins = {each: pair for each, pair in identical.items() if each.split.pipeline > 1}
        replicas = {each: pair for each, pair in identical.items() if each not in twins}
        representatives = {each: first for each, (first, _) in replicas.items()}
        self.costs = FastStepCosts(deployment.planner, metrics.entries, probes, representatives, twins)
        self.at_event_level = scenario.fidelity == "event" or self._car_is_contended()
        self.interference = interference_of(deployment, load, self.costs, metrics.entries, self.at_event_level)
        shared = self.interference.lightly_shared_links
        self.link_waits = MeanWaits(env, metrics.entries, shared).of_stage if shared else {}
        fluid = Fluid(env, bank_policy(deployment.hardware_of_node(0).hbm.controller), metrics.counters)
        self.sharing = Sharing(env, fluid, records_contentions=hooks.on_step is not None, stages_meet=shared is None)

        nodes = scenario.hardware.cluster.nodes if self.at_event_level else 0
        self.arbiters = [
            Arbiter(env, deployment.hardware_of_node(node), self.availability.of_car(node).await_reset)
            for node in range(nodes)
        ]
        # A shared probe counts bytes on its representative's links. The event level uses each replica's own.
        self.renamed_links = {} if self.at_event_level else {each: links for each, (_, links) in replicas.items()}

    def run(self) -> Run:
        env, scenario, deployment, load = self.env, self.scenario, self.deployment, self.load
        faults = self._fault_processes()
        tier_waits = [StepWaits(env, self.metrics.entries) if scenario.kv_tiers else None for _ in deployment.instances]
        sites = [self._sites(group, waits) for group, waits in enumerate(tier_waits)]
        handover = self._handover([site for of_group in sites for site in of_group])
        engines: list[Engine] = []
        for group, waits in enumerate(tier_waits):
            ports = [handover.port_for(site) if handover else HandoverPort() for site in sites[group]]
            engines += self._engines(group, sites[group], ports, waits)
        if handover:
            for engine in engines:
                handover.add_engine(engine)
        router, max_context = make_router(scenario.parallel.routing), deployment.shape.max_context
        if faults:
            router = AvoidsFailures(router, self.availability.is_known_down)
        duration_s, engine_config = scenario.workload.duration_s, self._scenario_of("prefill").engine
        frontend = Frontend(
            env, load, duration_s, max_context, engines, router, self.outcomes, engine_config, self.hooks.on_progress
        )
        return Run(
            env=env,
            deployment=deployment,
            load=load,
            frontend=frontend,
            engines=engines,
            stages=self.stages,
            faults=faults,
            zones=self.zones,
            availability=self.availability,
            warmup=self.warmup,
            outcomes=self.outcomes,
            metrics=self.metrics,
            warnings=self.warnings,
            step_tables=self.step_tables,
        )

    def _scenario_of(self, role: str) -> Scenario:
        """The scenario that has the hardware and the engine settings of the replicas with this role."""
        return self.deployment.partition_of(role).scenario

    def _sites(self, group: int, waits: StepWaits | None) -> list[EngineSite]:
        """A replica has one engine, or with data-parallel attention one on each chip."""
        instance = self.deployment.instances[group]
        chips = tuple(instance.replica.chips)
        if instance.replica.ranks == 1:
            return [EngineSite(instance, chips, self._kv(instance, chips, f"kv {group}", waits))]
        return [
            EngineSite(instance, (chip,), self._kv(instance, [chip], f"kv {group} {chip}", waits)) for chip in chips
        ]

    def _handover(self, sites: list[EngineSite]) -> "Handover | None":
        if not any(site.instance.replica.role == "decode" for site in sites):
            return None
        from v7xsim.serving.features.handover import Handover  # Importing it only here keeps other runs' start quick.

        return Handover(self.env, self.deployment, sites, self.sharing, self.zones, self.availability, self.metrics)

    def _engines(
        self, group: int, sites: list[EngineSite], ports: list[HandoverPort], waits: StepWaits | None
    ) -> list[Engine]:
        """Makes the engines of one replica. They share a recorder and an executor."""
        env, instance, metrics = self.env, sites[0].instance, self.metrics
        zone, outages = self.zones.of_group[group], self.availability.of_group[group]
        own_metrics = (
            ZoneMetrics(metrics, zone.metrics.side, zone.metrics.activity, outages.periods_ps)
            if self.faults
            else zone.metrics
        )
        recorder = StepRecorder(own_metrics, instance.replica.tensor, self.renamed_links.get(instance.programs[0], ()))
        zone.monitor.add_recorder(recorder)
        schedulers = [self._scheduler(group, site, port, recorder) for site, port in zip(sites, ports, strict=True)]
        on_start = [port.on_step_start for port in ports if port.on_step_start]
        stages, replica = self._stages(instance, zone.monitor), instance.replica
        make_engine: Callable[..., Engine] = Engine
        if replica.ranks > 1:
            joint_steps = JointSteps(stages[0].runner, replica.ranks, metrics.entries)
            make_engine = partial(Rank, RankGroup(joint_steps, self.end_of_moment, replica.split.balance_steps))
            on_start = [for_each_rank(listener) for listener in on_start]
        kv_traffic = KvTraffic(waits, ports[0].read_remote_kv, on_start)
        executor = self._executor(instance, stages, schedulers[0], kv_traffic, zone.monitor)
        shared = executor, recorder, zone.monitor, outages, self.warmup
        return [
            make_engine(env, instance, site.chips, scheduler, *shared, self._observers(group, scheduler.queues))
            for site, scheduler in zip(sites, schedulers, strict=True)
        ]

    def _observers(self, group: int, queues: Queues) -> list[StepObserver]:
        observers: list[StepObserver] = []
        if on_step := self.hooks.on_step:
            observers.append(Observer(group, self.deployment.instances[group], queues, self.metrics, on_step).see)
        if self.step_tables:
            observers.append(partial(self.step_tables.see, group, queues))
        return observers

    def _scheduler(self, group: int, site: EngineSite, port: HandoverPort, recorder: StepRecorder) -> Scheduler:
        role = site.instance.replica.role
        config = self._scenario_of(role).scheduler_of(role, site.instance.replica.ranks)
        policy = make_policy(config.policy, role)
        queues = Queues(
            self.env,
            config,
            site.kv,
            self._decoding(site.instance, site.kv, recorder, getattr(policy, "is_steady", False)),
            self.outcomes,
            recorder,
            self.metrics,
            policy_chunks_prompts=getattr(policy, "chunks_prompts", True),
            choose_victim=getattr(policy, "victim", None),
            reservations=port.reservations,
            on_leave=port.on_leave,
            on_period=partial(self.hooks.on_period, group) if self.hooks.on_period else None,
        )
        plans_ahead = self._scenario_of(role).engine.scheduling == "overlapped"
        return Scheduler(config, policy, queues, recorder, self.metrics.counters, plans_ahead, port.hand_over)

    def _kv(self, instance: Instance, chips: Collection[int], name: str, waits: StepWaits | None) -> KvManager:
        config, counters = self.scenario.kv_tiers, self.metrics.counters
        role = instance.replica.role
        prefix_cache = self._scenario_of(role).scheduler.prefix_cache and role != "decode"
        policy = make_kv_policy(instance, counters, self._random(name), prefix_cache)
        if not (config and waits):
            return KvManager(policy, prefix_cache)
        programs = {chip: each for each in instance.programs for chip in each.stage.chips if chip in chips}
        zone = self.zones.of_chip[instance.replica.chips[0]]
        links = TierLinks(
            self.env,
            config,
            programs,
            zone.monitor,
            self.deployment.planner.of_chip(instance.replica.chips[0]),
            self.sharing,
            zone.metrics,
        )
        return TieredKvManager(policy, prefix_cache, Tiers(config, links, waits, counters))

    def _decoding(self, instance: Instance, kv: KvManager, recorder: StepRecorder, is_steady: bool) -> Decoding:
        windows, pools, stages = instance.programs[0].windows, len(instance.pool_capacities), len(instance.programs)
        if speculation := self.deployment.speculation:
            from v7xsim.serving.features.speculation import Speculating

            return Speculating(windows, pools, stages, recorder, speculation, self.scenario.seed, self.metrics.counters)
        if not (self.speedups.lockstep and is_steady and stages == 1):
            return Decoding(windows, pools, stages, recorder)
        policy, blocks = kv.policy, None
        if self.speedups.block_counts and type(policy) is Paged and not any(windows):
            blocks = BlockCounts(policy) if policy.block_tokens <= MOST_BLOCK_TOKENS else None
        return Lockstep(windows, pools, recorder, blocks)

    def _stages(self, instance: Instance, monitor: Monitor) -> list[Stage]:
        stages = [self._stage(program, next_program, monitor) for program, next_program in instance.with_receivers]
        self.stages += stages
        return stages

    def _stage(self, program: Program, next_program: Program | None, monitor: Monitor) -> Stage:
        context = RunContext(self.env, self.deployment.planner, self.sharing, self.metrics.entries)
        state, first_chip = monitor.state, program.stage.chips[0]
        random = self._random(f"hardware {first_chip}")
        governor = None
        if limit := self.costs.power_limit(program):
            governor = Governor(self.env, limit, program.hardware.power.limit_window_ms)
            monitor.add_governor(governor)
        rare_delays = RareDelays(program, context.entries, state, random, governor, self.link_waits.get(first_chip))
        runner: StepRunner
        if self.at_event_level:
            arbiter = self.arbiters[self.deployment.node_of(first_chip)]
            simulate_one_chip = self.scenario.fidelity == "fast"
            runner = EventStepRunner(context, program, state, self.costs, arbiter, random, simulate_one_chip)
            if governor:
                runner = GovernedRunner(context, runner, governor, state.condition(), program.shard.ranks)
        else:
            runner = CompetingRunner(
                context, program, state.condition(), self.costs, rare_delays, self.interference.steps_compete
            )
        stage = Stage(
            context,
            program,
            next_program,
            runner,
            state.condition(),
            rare_delays.draw_routing,
            self.interference.competing_sends,
        )
        monitor.subscribe_to_condition(stage.set_condition)
        if governor:
            self.governors[stage] = governor
        return stage

    def _executor(
        self, instance: Instance, stages: list[Stage], scheduler: Scheduler, kv_traffic: KvTraffic, monitor: Monitor
    ) -> Executor:
        env, entries, replica = self.env, self.metrics.entries, instance.replica
        scenario = self._scenario_of(replica.role)
        make_overheads = ColdOverheads if scenario.engine.cold_start_ms else Overheads
        overheads = make_overheads(scenario.engine, instance, entries)
        speedups, decoding = self.speedups, scheduler.queues.decoding
        if len(stages) > 1 and speedups.booked_pipeline and self._steps_can_be_booked(overheads, kv_traffic):
            meets_transfers = self.interference.steps_compete
            return BookedPipeline(env, stages, overheads, kv_traffic, monitor, self.governors, meets_transfers)
        if self.at_event_level or len(stages) > 1 or not speedups.single_timeout:
            return Executor(env, stages, overheads, kv_traffic)
        if replica.ranks > 1 or not (speedups.fast_forward and isinstance(decoding, Lockstep)):
            return SingleTimeout(env, stages[0], overheads, kv_traffic)
        # A fault changes the hardware at a time that no series foresees, and some routers read an engine's KV.
        is_unwatched = replica.role == "decode" or scenario.parallel.routing in ROUTERS_THAT_READ_ONLY_LOAD
        has_other_events = len(self.deployment.instances) > 1 or self.interference.steps_compete
        state_can_lag = speedups.interruptible and has_other_events and is_unwatched and not scenario.faults
        make = InterruptibleFastForward if state_can_lag else FastForward
        return make(env, stages[0], overheads, kv_traffic, scheduler, decoding, monitor, self.warmup)

    def _steps_can_be_booked(self, overheads: Overheads, kv_traffic: KvTraffic) -> bool:
        """Whether the start of a pipeline's step decides its end, apart from the cases that `BookedPipeline` plays."""
        waits_for_copies = self.scenario.hardware.kv.policy == "two-buffer" and not overheads.copies_in_background
        waits_for_kv = waits_for_copies or kv_traffic.tier_waits or kv_traffic.read_remote_kv
        steps_compete, competing_sends, _ = self.interference
        # A mean wait depends on the start of a turn, which a transfer may delay after the turn was booked.
        steps_meet = competing_sends == "all" or (steps_compete and self.link_waits)
        return not (steps_meet or waits_for_kv or self.scenario.faults)

    def _fault_processes(self) -> list[FaultProcess]:
        if not self.faults:
            return []
        self.outcomes.subscribe(self.availability.count_loss)
        parts = self.deployment, self.zones, self.availability
        targets = FaultTargets(*parts, LinkFaults(*parts), self.arbiters, self.metrics.counters)
        return [FaultProcess(self.env, fault, targets) for fault in self.faults]

    def _car_is_contended(self) -> bool:
        if (share := contended_car_share(self.deployment, self.costs)) is None:
            return False
        self.warnings.append(
            f"A step can hold the CAR for {share:.1%} of its time, so waits for it matter. "
            "Every step was simulated at event level, which is slow."
        )
        return True

    def _random(self, name: str) -> Random:
        return stream(self.scenario.seed, name)
