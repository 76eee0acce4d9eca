"""Puts the designs that were tried in order, and gives each the reason why it is not the best."""

from v7xsim.report.numbers import percent
from v7xsim.studies.naming import plain
from v7xsim.studies.search.confirmation import Contender, fingerprint, standings
from v7xsim.studies.search.evaluator import Evaluator
from v7xsim.studies.search.front import is_no_worse, signed_means, unbeaten
from v7xsim.studies.search.objective import Evaluation
from v7xsim.studies.search.record import Finalist, TriedDesign
from v7xsim.studies.search.space import Design
from v7xsim.studies.wording import metric_name

_RUNNERS_UP = 3  # the answer lists this many designs that meet the targets, and as many that miss them


class Ranking:
    """All the designs that were tried, best first.

    First come the contenders, whose full run met the targets. The other designs with a full run follow, and those
    with only a short run come last.
    """

    def __init__(
        self, evaluator: Evaluator, contenders: list[Contender], full: list[Evaluation], short: list[Evaluation]
    ) -> None:
        self._objective, self._space = evaluator.objective, evaluator.space
        self._short_run_of = {each.design: each for each in short}
        self._had_a_full_run = {each.design for each in full}
        originals = {fingerprint(each.first, self._objective): each.first for each in contenders}
        twins = {each.design: originals[fingerprint(each, self._objective)] for each in full if each.meets}
        # For each design that gave the same figures as a contender, that contender's run.
        self._duplicates = {design: twin for design, twin in twins.items() if twin.design != design}
        other_full = [each for each in full if not each.meets or each.design in self._duplicates]
        short_only = [each for each in short if each.design not in self._had_a_full_run]
        others = [each for group in (other_full, short_only) for each in sorted(group, key=lambda it: it.rank)]
        self.by_design = {each.first.design: each for each in (*contenders, *map(Contender, others))}
        self.winner = contenders[0].first if contenders and not contenders[0].is_refuted else None
        self._winner_repeats = contenders[0].repeats if contenders else []
        verdicts = standings(contenders, self._objective).against(0) if contenders else ()
        # For each contender: 1 if it beats the winner, -1 if it loses, and 0 if the difference is within noise.
        self._verdicts = {each.first.design: verdict for each, verdict in zip(contenders, verdicts, strict=True)}

    def tried(self, design: Design) -> TriedDesign:
        contender = self.by_design[design]
        run = contender.first.run
        return TriedDesign(
            name=self._space.name(design),
            values={key: plain(value) for key, value in self._space.values(design).items()},
            metrics=contender.figures(self._objective.metrics),
            meets=contender.meets,
            reason=self._reason(contender),
            bottleneck=run.bottleneck.resource if run and run.bottleneck else None,
            is_short=design not in self._had_a_full_run,
            is_confirmed=bool(contender.repeats) and all(each.meets for each in contender.repeats),
            fresh_seeds=len(contender.repeats),
            fresh_seeds_met=sum(each.meets for each in contender.repeats),
        )

    def finalist(self, design: Design) -> Finalist:
        return Finalist(**dict(self.tried(design)), result=self.by_design[design].first.run)

    def runners_up(self) -> list[Design]:
        """The next best designs that meet the targets, and then those that miss them but would otherwise have won."""
        others = [each.first for each in self.by_design.values() if each.first.design not in self._duplicates][1:]
        meeting = [each for each in others if each.meets]
        missing = [each for each in others if not each.meets and each.run and self._gap(each) < 0]
        return [each.design for each in (*meeting[:_RUNNERS_UP], *missing[:_RUNNERS_UP])]

    def front(self) -> list[Design]:
        """The winner, and every other design that meets the targets and that no such design beats in both metrics.

        Designs have different numbers of seeds, and runs of different lengths. So one design beats another only if
        it does so in every fair comparison: on the first seed, in runs of the same length, and, if both were run on
        fresh seeds, in their means.
        """
        if not self.winner:
            return []
        meeting = {key: each for key, each in self.by_design.items() if each.meets and key not in self._duplicates}
        first_seed = {design: signed_means(self._objective, [each.first.run]) for design, each in meeting.items()}

        def is_as_good(*pair: Design) -> bool:
            comparisons = [[first_seed[design] for design in pair]]
            if not self._had_a_full_run.issuperset(pair):
                comparisons.append([signed_means(self._objective, [self._short_run_of[each].run]) for each in pair])
            if all(meeting[design].repeats for design in pair):
                comparisons.append([signed_means(self._objective, meeting[design].runs) for design in pair])
            return all(is_no_worse(*each) for each in comparisons)

        others = sorted(unbeaten(list(meeting), is_as_good), key=first_seed.__getitem__)
        return list(dict.fromkeys([self.winner.design, *others]))

    def ties(self) -> list[str]:
        """The names of the designs that meet the targets, and whose objective is within noise of the winner's."""
        others = (each.first for each in self.by_design.values() if each.first is not self.winner)
        return [self._space.name(each.design) for each in others if self._is_tied(each)]

    def _is_tied(self, evaluation: Evaluation) -> bool:
        if not (self.winner and self.by_design[evaluation.design].meets):
            return False
        evaluation = self._duplicates.get(evaluation.design, evaluation)
        return not self._gap(evaluation) or self._verdicts.get(evaluation.design, -1) >= 0

    def _gap(self, evaluation: Evaluation) -> float:
        """How far a design is behind the winner, as a share of the winner's objective. It is negative if it is ahead.

        Only runs of the same length and the same seeds are compared.
        """
        if not self.winner:
            return -1.0
        is_full = evaluation.design in self._had_a_full_run
        winners_run = self.winner if is_full else self._short_run_of[self.winner.design]
        repeats = self.by_design[evaluation.design].repeats
        pairs = [(evaluation, winners_run), *zip(repeats, self._winner_repeats, strict=False)]
        total, winners_total = (sum(each.signed_objective for each in side) for side in zip(*pairs, strict=True))
        return (total - winners_total) / (abs(winners_total) or abs(total) or 1)

    def _reason(self, contender: Contender) -> str:
        first = contender.first
        if not first.meets:
            return "; ".join(first.misses)
        if first is self.winner:
            return ""
        if twin := self._duplicates.get(first.design):
            tie = "a tie: " if self._is_tied(first) else ""
            return f"{tie}it has the same figures as {self._space.name(twin.design)}"
        if contender.is_refuted:
            return f"on fresh seeds {'; '.join(max(contender.repeats, key=lambda each: each.margins[-1]).misses)}"
        gap = self._gap(first)
        if first.design not in self._had_a_full_run and gap < 0:
            return "it did better in a short run, but no runs were left to give it a full one"
        if not gap:
            return "a tie, but it meets the targets with less to spare" if self._objective.goals else "a tie"
        if self._is_tied(first):
            return "a tie: the difference is within noise"
        comparison = "lower" if self._objective.sign * gap > 0 else "higher"
        return f"{metric_name(self._objective.metric)} is {percent(abs(gap))} {comparison}"
