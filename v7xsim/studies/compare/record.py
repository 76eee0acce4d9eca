"""What `compare` found: the fields of `compare.json`."""

from typing import Any

from pydantic import Field

from v7xsim.experiments.estimates import Change, Estimate
from v7xsim.experiments.goals import Attempt
from v7xsim.metrics.record import Record, RunRecord
from v7xsim.version import FORMAT, Format

LinkEnds = tuple[int | str, int | str]


class WorstFailure(Record):
    """The links whose loss hurts most, among the cases in which the design still serves."""

    links: list[LinkEnds]
    metrics: dict[str, Estimate]  # the design's means, times the change that the cut made on the same seeds
    change: float | None  # of the first metric, as a share of its value with all links up
    flaw: str | None = None  # why that run does not count, such as "is overloaded (its limit is HBM)"


class LinkDamage(Record):
    """The worst that was seen in a case that cuts this link, or a link like it."""

    link: LinkEnds
    stops: bool
    harm: float  # the share by which the first metric gets worse


class Failures(Record):
    ways: int  # to cut that many links
    cases: int  # that were tried. Ways that the graph's symmetry makes alike are one case
    is_sample: bool  # there were too many cases, so these are a random sample
    stopped: int  # the cases in which the design cannot serve
    stopped_share: float  # of the ways
    worst: WorstFailure | None
    links: list[LinkDamage]


class ComparedDesign(Record):
    name: str
    result: RunRecord | None = None  # of the first seed
    error: str | None = None  # why it cannot run, or has no capacity
    flaw: str | None = None  # why its runs do not count, such as "is overloaded (its limit is HBM)"
    counts_for: list[str] = Field(default_factory=list)  # the metrics on which they do
    metrics: dict[str, Estimate] = Field(default_factory=dict)
    changes: dict[str, Change] = Field(default_factory=dict)  # from the first design
    rank: int | None = None  # by the first metric. Tied designs share one, and a design that does not count has none
    from_best: Change | None = None  # in the first metric
    load_curve: list[Attempt] = Field(default_factory=list)  # at capacity: the targets' metrics at several rates
    failures: Failures | None = None


class ComparisonRecord(Record):
    format: Format = FORMAT
    seeds: int
    metrics: list[str]
    goals: list[str] = Field(default_factory=list)  # if each design ran at its capacity under these targets
    links_cut: int = 0
    best_split: str | None  # the metric by which each design's split was chosen
    differences: dict[str, list[Any]]  # each key that differs, with its value in each design
    designs: list[ComparedDesign]  # in the order given
    ranking: list[str]  # their names, best first by the first metric
    unequal_links: str | None = None  # a sentence, if the designs have different link bandwidth for each chip
    warnings: list[str]

    @property
    def ranked(self) -> list[ComparedDesign]:
        by_name = {design.name: design for design in self.designs}
        return [by_name[name] for name in self.ranking]
