"""What `pz.discover` returns."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from piazzi.choice.candidates import ROUNDING, Candidate, Contest
from piazzi.choice.criteria import corrected_aic, evidence_weights, sign_charge
from piazzi.choice.notes import notes_on, passed_over
from piazzi.choice.scatter import discounted, growing_variance
from piazzi.forking import require_polars_threads
from piazzi.formula.catalogue import models
from piazzi.formula.graph import Node
from piazzi.formula.model import Model
from piazzi.inference.rounding import significant
from piazzi.pipeline.verdict import other_tables
from piazzi.present.summary import strict
from piazzi.present.text import aligned, flagged, paragraphs
from piazzi.results.fit import Fit, parts_of

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

_MOST_SHOWN = 10
_COMPOSED = "(composed)"


class Ranked(NamedTuple):
    fit: Fit
    score: float
    size: int
    same_as: tuple[str, ...] = ()  # Other models that gave the same curve.


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Sequence[Fit]):
    """Fits of catalogue models and composed formulas, best first.

    `notes` holds what a reader must know, such as that the data cannot choose.
    `left_out` gives the reason for each model of the catalogue that is not listed.
    """

    _ranked: tuple[Ranked, ...]
    notes: tuple[str, ...]
    left_out: Mapping[str, str]

    def __len__(self) -> int:
        return len(self._ranked)

    @overload
    def __getitem__(self, index: int) -> Fit: ...

    @overload
    def __getitem__(self, index: slice) -> list[Fit]: ...

    def __getitem__(self, index: int | slice) -> Fit | list[Fit]:
        return [entry.fit for entry in self._ranked][index]

    def table(self) -> pl.DataFrame:
        """A row per model. `delta` is its score less the best one's, and `weight` its share of exp(-delta/2)."""
        import polars as pl

        return pl.DataFrame(self._rows(), schema_overrides={"same_as": pl.List(pl.String)})

    def tradeoff(self) -> pl.DataFrame:
        """The rows of `table` that fit better than every smaller formula, from the smallest up to the best."""
        require_polars_threads()
        return self.table()[self._front()].select("rank", "size", "parameters", "rmse", "r2", "delta", "model")

    def plot(self, *, size: tuple[float, float] | None = None, ax: Any = None) -> Figure:
        """Each formula's error against its size, with those of `tradeoff` joined and named."""
        from piazzi.present.plots.showing import offered
        from piazzi.present.plots.tradeoff import plot_tradeoff

        entries = [(row["size"], row["rmse"], row["name"]) for row in self._rows()]
        return offered(plot_tradeoff(entries, self._front(), size, ax))

    def _front(self) -> list[int]:
        """Nothing larger than the best is worth its size, and the best ends the list."""
        best, front = self._ranked[0], list[int]()
        for k, entry in sorted(enumerate(self._ranked), key=lambda pair: (pair[1].size, pair[1].fit.rmse)):
            if entry.size < best.size and best.fit.rmse < entry.fit.rmse < (
                self[front[-1]].rmse if front else math.inf
            ):
                front.append(k)
        return [*front, 0]

    def to_dict(self) -> dict[str, Any]:
        """What `piazzi discover --json` prints."""
        models = [row | fit.to_dict() for row, fit in zip(self._rows(), self, strict=True)]
        return strict({"models": models, "notes": self.notes, "left_out": dict(self.left_out)})

    def _rows(self) -> list[dict[str, Any]]:
        weights = evidence_weights([entry.score for entry in self._ranked])
        return [
            {
                "rank": rank,
                "name": fit.name,
                "model": fit.model,
                "parameters": len(fit.params),
                "delta": score - self._ranked[0].score,
                "weight": weight,
                "rss": fit.rss,
                "rmse": fit.rmse,
                "r2": fit.r2,
                "aicc": corrected_aic(fit.loglik, parts_of(fit)[1].counted, fit.nobs),
                "bic": fit.bic,
                "same_as": list(same_as),
                "size": size,
            }
            for rank, ((fit, score, size, same_as), weight) in enumerate(zip(self._ranked, weights, strict=True), 1)
        ]

    def __repr__(self) -> str:
        rows, trade = self._rows(), list[str]()
        cells = [["", "name", "size", "parameters", "RMSE", "delta", "weight", "formula"]] + [
            [
                str(row["rank"]), _COMPOSED if row["name"] == row["model"] else row["name"], str(row["size"]),
                str(row["parameters"]), significant(row["rmse"], 4),
                f"{row['delta']:.1f}" if row["delta"] < 1e6 else significant(row["delta"], 2),
                f"{row['weight']:.2f}", row["model"],
            ]
            for row in rows[:_MOST_SHOWN]
        ]  # fmt: skip
        closing = (
            f"The best {len(cells) - 1} of {len(self)} ranked, on {self[0].nobs:,} rows; "
            f"{len(self.left_out)} more were far behind, unsound or the same curve again."
        )
        if rows[0]["name"] == rows[0]["model"]:
            steps = [[str(rows[k]["size"]), significant(rows[k]["rmse"], 4), rows[k]["model"]] for k in self._front()]
            trade = ["What each step in size gains:", *aligned([["size", "RMSE", "formula"], *steps], left=(2,))]
        return paragraphs(aligned(cells, left=(1, 7)), trade, list(map(flagged, self.notes)), [closing])


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a discovery, with the best so far."""

    def __init__(self, ranking: Ranking) -> None:
        self.ranking = ranking


def ranking_of(contest: Contest, reasons: Mapping[str, str], notes: Sequence[str]) -> Ranking:
    """`reasons` are those for which columns were passed over."""
    problem, found, left_out = contest.problem, contest.candidates(), dict(contest.left_out)
    leader = contest.best_of(found)
    if variance := growing_variance(leader):
        found = [discounted(candidate, leader, variance(leader.curve)) for candidate in found]

    # Each distinct curve is listed once, under its simplest name. The catalogue's order settles ties.
    order = {entry.name: k for k, entry in enumerate(models())}
    twins: dict[Model, tuple[Candidate, list[str]]] = {}
    for each in sorted(found, key=lambda c: (len(c.fit.params), sign_charge(c.fit), c.price, order.get(c.fit.name, 0))):
        if twin := next((pair for pair in twins.values() if _same_curve(pair[0], each)), None):
            twin[1].extend([each.model.name] * bool(each.model.name))
            left_out[each.model] = f"it gives the same curve as {twin[0].fit.name}"
        elif contest.is_barred(each) and each.model is not leader.model:
            left_out[each.model] = "its estimates are against its meaning"
        else:
            twins[each.model] = each, []
    ranked = sorted(twins.values(), key=lambda pair: pair[0].score)
    several = len({model.predictors for model in left_out if model.name and model.predictors}) > 1
    return Ranking(
        tuple(Ranked(each.fit, each.score, _size(each.model.right), tuple(same)) for each, same in ranked),
        (
            *(finding.message for finding in other_tables(problem)),
            *notes_on(problem, [each for each, _ in ranked], contest.scale, bool(variance)),
            *notes,
            *passed_over(reasons),
        ),
        {" of ".join((m.name, *m.predictors[:several])): reason for m, reason in left_out.items() if m.name},
    )


def _same_curve(one: Candidate, other: Candidate) -> bool:
    """Whether the curves are a thousandth of a standard deviation apart, in all rows together."""
    if abs(one.misfit - other.misfit) > 1:
        return False
    gap = one.curve - other.curve
    return bool(gap @ gap <= 1e-6 * one.fit.rss / one.fit.nobs + 10 * ROUNDING * (one.curve @ one.curve))


def _size(node: Node) -> int:
    """The names, numbers, operators and functions that it takes to write."""
    return 1 + sum(map(_size, node.args))
