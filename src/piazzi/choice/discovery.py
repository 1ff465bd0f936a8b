"""The course of a discovery: the catalogue, the scale of the errors, and composed formulas where they may do better."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from piazzi.choice.candidates import Contest
from piazzi.choice.scales import AS_GIVEN, SCALES
from piazzi.choice.scatter import growing_variance, may_need_a_scale
from piazzi.choice.stray_rows import refitted, strays, suspects
from piazzi.choice.symbolic.composer import FEWEST_ROWS, Composer, origin_of
from piazzi.formula.catalogue import bind_from
from piazzi.formula.model import Model
from piazzi.pipeline.estimation import Estimation
from piazzi.results.fit import Fit

_UNEXPLAINED = 12.0  # A larger model that gains this much shows that the leader leaves more than noise.
_PROMISING = 10.0  # How far a brief search may trail the catalogue, and still be worth going on with.
_ENTANGLED = 100  # A variance inflation factor.
_PROBES = ("constant", "line", "exponential", "power")  # Quick to fit, and often right on another scale.


class Discovery:
    def __init__(self, problem: Estimation, names: Sequence[str], in_full: bool, effort: float) -> None:
        """`names` are those of the catalogue's models to try."""
        self.problem, self.names, self.in_full, self.effort = problem, names, in_full, effort
        self.predictors, (self.y,) = problem.model.predictors, problem.model.responses
        low, high = problem.column_range(self.y)
        composes = effort > 0 and not in_full and problem.rows.count >= FEWEST_ROWS and low < high
        self.composer = Composer(problem, effort) if composes else None
        self.contest = Contest(problem, AS_GIVEN, in_full)
        self.weighs_scatter = self.is_done = False
        self.strays: list[int] = []  # The numbers of rows that had no say in the choice.
        self.curves_of = self.predictors if len(self.predictors) == 1 or not composes else ()

    def run(self) -> None:
        self._search()
        if len(rows := suspects(self.contest)):
            others = self.problem.on_rows(np.setdiff1d(np.arange(self.problem.rows.count), rows))
            if all(low < high for low, high in map(others.column_range, self.predictors)):
                rest = Discovery(others, self.names, self.in_full, self.effort)
                rest._search()
                if len(rows := strays(self.contest, rest.contest, rows)):
                    self.contest = refitted(self.contest, rest.contest)
                    self.strays = sorted(self.problem.loaded.number(rows).tolist())
        self.is_done = True

    def _search(self) -> None:
        self._enter_catalogue()
        if not self.composer:
            self._choose_scale()
            return
        if self.curves_of:
            self._choose_scale()
            if self.effort <= 1 and self._catalogue_suffices():
                return
        else:
            self._compose(brief=True)
            self._choose_scale()
        self._compose()
        unweighted = not self.weighs_scatter and growing_variance(self.contest.leader)
        if self._choose_scale() or unweighted or not self.problem.noise.quadratic:
            self._compose()
        if not self.curves_of and len(used := self.contest.leader.model.predictors) == 1:
            self.curves_of = used
            self._enter_catalogue()

    def salvage(self) -> None:
        """After an interruption, enter the formulas that the composer has so far, beside those of its last offer."""
        for offer in self.composer.offers() if self.composer and not self.is_done else ():
            self.contest.enter(*offer)

    def _enter_offers(self, composer: Composer, brief: bool) -> None:
        """The composer's best formulas take the place of those that it offered before."""
        offers = composer.offers(2, simpler=False) if brief else composer.offers()
        before = self.contest.found
        self.contest.found = {model: each for model, each in before.items() if model.name}
        for model, start, price in offers:
            if (known := before.get(model)) and known.is_reached_from(start):
                self.contest.found[model] = known._replace(price=price)
            else:
                self.contest.enter(model, start, price)

    def _bound(self, names: Sequence[str]) -> list[Model]:
        curves = [bind_from(name, x, self.y, origin_of(self.problem, x)) for x in self.curves_of for name in names]
        level = [bind_from("constant", self.predictors[0], self.y, 0.0)] * ("constant" in names)
        return [*level, *(model for model in curves if model.name != "constant")]

    def _enter_catalogue(self) -> None:
        self.contest.enter_catalogue(self._bound(self.names))

    def _compose(self, brief: bool = False) -> None:
        assert self.composer
        leader = self.contest.leader
        uneven = growing_variance(leader)  # Where no transform serves, as for readings of both signs.
        self.weighs_scatter = bool(uneven)
        self.composer.run(self.contest.scale, leader, uneven, brief)
        self._enter_offers(self.composer, brief)

    def _catalogue_suffices(self) -> bool:
        """Whether its best curve leaves only noise, and hides no simpler law."""
        leader, found = self.contest.leader, list(self.contest.found.values())
        if not self.contest.is_settled() or any(each.misfit < leader.misfit - _UNEXPLAINED for each in found):
            return False
        if not _may_mimic(leader.fit) and all(each.score > leader.score - 1 for each in found):  # Some are barred.
            return True
        self._compose(brief=True)
        composed = (each for each in self.contest.found.values() if not each.model.name)
        return all(each.score > leader.score + _PROMISING for each in composed)

    def _choose_scale(self) -> bool:
        """Move to the scale on which the leading models are likeliest. True if that is another."""
        old = self.contest
        if not old.found or (old.scale is AS_GIVEN and not may_need_a_scale(old.leader)):
            return False
        contests = [old, *(Contest(self.problem, scale, self.in_full) for scale in SCALES if scale is not old.scale)]
        for contest in contests[1:]:
            for each in old.by_score()[:3]:
                contest.enter(each.model, each.fit.params, each.price)
            for model in self._bound([name for name in self.names if name in _PROBES]):
                contest.enter(model)
        self.contest = min((c for c in contests if c.found), key=lambda c: c.leader.score + c.scale.price)
        if self.contest is not old:
            self._enter_catalogue()
        return self.contest is not old


def _may_mimic(fit: Fit) -> bool:
    """Where the data shows only a part of a curve's own shape, its estimates are entangled, and it can fit anything."""
    errors = np.sqrt(np.diag(fit.cov))
    if len(errors) < 3 or not np.all((errors > 0) & (errors < np.inf)):
        return len(errors) >= 3
    return bool(np.diag(np.linalg.pinv(fit.cov / np.outer(errors, errors), 0)).max() > _ENTANGLED)
