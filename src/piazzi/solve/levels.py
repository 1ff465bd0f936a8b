"""The Gram matrix of a model with a large category, accumulated level by level.

Within a level all other indicators are zero, so its rows have only a few columns: those that every
row has, and the level's own. The cost is then that of a narrow model, however many levels there are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from piazzi.formula.calculus import compensated
from piazzi.formula.graph import ONE, ZERO, Node, parameter, substitute, walk
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.compile import Floats, Integers
from piazzi.kernels.gram import exact_gram_rows, gram_rows
from piazzi.kernels.passes import merge_grams
from piazzi.kernels.rows import Rows
from piazzi.kernels.tape import Tape, make_tape, primitive

_LEAST_LEVELS = 24

Ordered = tuple[Rows, list[int]]  # The rows sorted by level, and where each level ends.


class Levelled(NamedTuple):
    column: str
    codes: Floats  # The column's value at each level that has an indicator, in rising order.
    places: Integers  # (codes + 1, narrow columns): where each goes in the full matrix. The last row is for the rest.
    common: int  # Narrow columns that every level has, the residuals last among them. The level's own follow.
    tape: Tape

    def order(self, rows: Rows) -> Ordered:
        level = np.searchsorted(self.codes, rows[self.column]).astype(np.int16)
        level[self.codes[np.minimum(level, len(self.codes) - 1)] != rows[self.column]] = len(self.codes)
        ends = np.bincount(level, minlength=len(self.places)).cumsum().tolist()
        return rows.take(np.argsort(level, kind="stable")), ends

    def gram(self, rows: Rows, values: Floats, width: int, order: Ordered | None = None) -> Floats:
        """As `kernels.passes.gram_matrix` gives it for the model's `width` outputs. `order` spares the sorting."""
        ordered, ends = order or self.order(rows)
        own = self.places[:, self.common :]
        coefficients = np.where(own < width, values.take(own, mode="clip"), 0.0)
        accumulate = gram_rows if self.tape.outputs == self.places.shape[1] else exact_gram_rows
        grams, memory = np.zeros((len(ends), 2, *self.places.shape[1:] * 2)), self.tape.memory()
        for start, stop, local, gram in zip([0, *ends], ends, coefficients, grams, strict=False):
            accumulate(self.tape.code, np.concatenate([local, values]), ordered.table, start, stop, memory, gram)

        grams = (grams + np.triu(grams, 1).swapaxes(2, 3)).swapaxes(0, 1)
        full, pairs = np.zeros((2, width, width)), (own[:, :, None], self.places[:, None])
        row, column = np.minimum(*pairs), np.maximum(*pairs)
        present = column < width  # A level need not have every column.
        full[:, row[present], column[present]] = grams[:, :, self.common :][:, present]
        shared, at = grams[:, :, : self.common, : self.common], self.places[0, : self.common]
        while (half := shared.shape[1] // 2) > 0:
            shared = np.concatenate(
                [merge_grams(shared[:, :half], shared[:, half : 2 * half]), shared[:, 2 * half :]], 1
            )
        full[:, at[:, None], at] = np.triu(shared[:, 0])
        return full


def levelled(
    basis: Sequence[Node], offset: Node, weight: Node, slots: tuple[str, ...], columns: tuple[str, ...]
) -> Levelled | None:
    """The plan for the residual offset - Σ slot·basis, or None if no category is large enough to gain by it."""
    return plan_by_level(basis, lambda total: (weight, [weight * (offset - total)]), slots, columns, exact=True)


def plan_by_level(
    basis: Sequence[Node], outputs_at: Callable[[Node], tuple[Node, Sequence[Node]]], slots: tuple[str, ...],
    columns: tuple[str, ...], exact: bool,
) -> Levelled | None:  # fmt: skip
    """`outputs_at(Σ slot·basis)` gives the weight of the basis, and the outputs that follow the basis."""
    indicators = [n for n in walk(basis) if n.op == "eq" and (n.args[0].op, n.args[1].op) == ("column", "constant")]
    if len(indicators) < _LEAST_LEVELS:
        return None
    category = Counter(node.args[0] for node in indicators).most_common(1)[0][0]
    codes = sorted(node.args[1].value for node in indicators if node.args[0] is category)
    common: dict[int, Node] = {}
    own: dict[Node, dict[float, int]] = {}
    for j, node in enumerate(basis):
        found = [n for n in walk([node]) if n.op == "eq" and n.args[0] is category and n.args[1].op == "constant"]
        alone = len(found) == 1 and substitute(node, {found[0]: ZERO}) is ZERO
        places_of = own.setdefault(substitute(node, {found[0]: ONE}), {}) if alone else None
        if places_of is None or places_of.setdefault(found[0].args[1].value, j) != j:
            common[j] = node
    if 3 * (len(common) + len(own)) > len(basis):
        return None
    names = tuple(f"{HIDDEN}own {k}" for k in range(len(own)))
    terms = [*((slots[j], node) for j, node in common.items()), *zip(names, own, strict=True)]
    weight, residuals = outputs_at(sum((parameter(name) * node for name, node in terms), ZERO))
    outputs = (*(weight * node for node in common.values()), *residuals, *(weight * node for node in own))
    if exact:
        highs, lows = zip(*compensated(primitive(outputs)), strict=True)
        outputs = highs + lows
    spare = len(basis) + len(residuals)
    shared = [*common, *range(len(basis), spare)]
    places = [[*shared, *(at.get(code, spare) for at in own.values())] for code in (*codes, np.nan)]
    return Levelled(
        category.name,
        np.array(codes),
        np.array(places),
        len(shared),
        make_tape(outputs, names + slots, columns),
    )
