"""What `pz.discover` returns."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, overload

from piazzi.choice.criteria import corrected_aic, evidence_weights
from piazzi.errors import printable
from piazzi.present.numbers import significant
from piazzi.present.summary import strict
from piazzi.present.text import aligned
from piazzi.results.fit import Fit, parts_of

if TYPE_CHECKING:
    import polars as pl

_MOST_SHOWN = 10


class Ranked(NamedTuple):
    fit: Fit
    score: float
    same_as: tuple[str, ...] = ()  # Other models that gave the same curve.


@dataclass(frozen=True, eq=False, repr=False)
class Ranking(Sequence[Fit]):
    """Fits of catalogue models, best first.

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
            }
            for rank, ((fit, score, same_as), weight) in enumerate(zip(self._ranked, weights, strict=True), 1)
        ]

    def __repr__(self) -> str:
        cells = [["", "name", "parameters", "RMSE", "delta", "weight", "formula"]] + [
            [
                str(row["rank"]), row["name"], str(row["parameters"]), significant(row["rmse"], 4),
                f"{row['delta']:.1f}" if row["delta"] < 1e6 else significant(row["delta"], 2),
                f"{row['weight']:.2f}", row["model"],
            ]
            for row in self._rows()[:_MOST_SHOWN]
        ]  # fmt: skip
        notes = [
            textwrap.fill(printable(note), 100, initial_indent="! ", subsequent_indent="  ") for note in self.notes
        ]
        closing = (
            f"The best {len(cells) - 1} of {len(self)} ranked, on {self[0].nobs:,} rows; "
            f"{len(self.left_out)} more were far behind, unsound or the same curve again."
        )
        return "\n\n".join("\n".join(block) for block in (aligned(cells, left=(1, 6)), notes, [closing]) if block)
