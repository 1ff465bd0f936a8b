"""Where a joint fit begins. Searches of a few groups propose shared values, and those groups together judge them."""

from __future__ import annotations

import contextlib
from dataclasses import replace

import numpy as np

from piazzi.errors import FormulaError
from piazzi.formula.graph import apply, column, parameter, substitute
from piazzi.formula.hidden import HIDDEN
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import Values
from piazzi.model.problem import Problem
from piazzi.pipeline.batch.warm_start import subsample
from piazzi.pipeline.joint.problem import Joint, parameters_by_group
from piazzi.solve.general import least_squares_starts
from piazzi.solve.search.exchange import exchanged
from piazzi.solve.search.multistart import Multistart, searchable

_SEARCHED = 5  # Groups.
_JUDGES = 64  # The most groups that judge, which small ones need.
_SPARE_ROWS = 60  # That the judges should have beyond their own parameters.
_SECOND = HIDDEN + "second group"


def searched_starts(joint: Joint) -> list[tuple[Values, list[Values]]]:
    """Shared values, best first, each with the own values that suited some groups."""
    lengths, unknowns = joint.curves.lengths, len(joint.pooled.free)
    ample = np.flatnonzero(lengths >= max(min(np.median(lengths), 2 * unknowns), 1))
    searched = subsample(ample, _SEARCHED)
    apart = joint.apart({})
    library = [start for g in searched if lengths[g] >= unknowns for start in _optima(apart.single(g))]
    library += _optima(joint.pooled)
    if len(searched) > 1 and joint.shared and joint.pooled.evaluator.compiled:
        library += _of_a_pair(joint, searched[0], searched[-1])
    library = library or [dict.fromkeys(joint.pooled.free, 1.0) | dict(joint.pooled.parameters.start)]

    spare = max(float(np.median(lengths[ample])) - len(joint.own), 1.0)
    wanted = min(int(_SPARE_ROWS / spare), _JUDGES)
    judges = joint.elimination(
        None, {}, searched if wanted <= _SEARCHED else np.union1d(searched, subsample(ample, wanted))
    )
    results = []
    for shared in dict.fromkeys(tuple(start[name] for name in joint.shared) for start in library):
        judges.restart(dict(zip(joint.shared, shared, strict=True)), library)
        judges.minimise(20, 1e-5)
        own = [judges.inner.named(point) for point in subsample(judges.points, _SEARCHED)]
        results.append((float(judges.costs.sum()), judges.shared, own))
    results.sort(key=lambda result: result[0])
    distinct = [r for i, r in enumerate(results) if i == 0 or r[0] > results[i - 1][0] * (1 + 1e-4)]
    return [(shared, own + library[-2:]) for _, shared, own in distinct]


def _optima(problem: Problem) -> list[Values]:
    with contextlib.suppress(FormulaError):  # Too many parameters to search.
        if problem.evaluator.precision and problem.free and searchable((search := Multistart(problem)).objective):
            # Integrations are dear, and one group seldom determines enough for a search of it to come to rest.
            objective, points = search.objective, [*search.brief(3)[:2]]
            for best in points[:1]:  # Nor can it tell which of two rates that trade places is the shared one.
                points += [twin for twin, _, _ in exchanged(objective, best, objective.cost(best))]
            return [objective.named(point) for point in points]
        return least_squares_starts(problem)[:2]
    return []


def _of_a_pair(joint: Joint, first: int, second: int) -> list[Values]:
    """The search of two groups at once. Alone, a group cannot tell which of two like components is the shared one."""
    pooled, names = joint.pooled, {name: joint.groups.name(name, second) for name in joint.own}
    one, other = joint.curves.rows(first), joint.curves.rows(second)
    columns = {name: np.concatenate([one[name], other[name]]) for name in one.names}
    columns[_SECOND] = np.repeat([0.0, 1.0], [one.count, other.count])
    curve = pooled.model.right
    twin = substitute(curve, {parameter(name): parameter(copy) for name, copy in names.items()})
    right = apply("where", column(_SECOND), twin, curve)
    model = replace(pooled.model, right=right, parameters=(*pooled.model.parameters, *names.values()))
    given = pooled.parameters
    copies = parameters_by_group(given, replace(joint.groups, labels=[joint.groups.labels[second]]), joint.own)
    both = given._replace(start={**given.start, **copies.start}, bounds={**given.bounds, **copies.bounds})
    found = _optima(replace(pooled, model=model, rows=Rows(columns, len(columns[_SECOND])), parameters=both))
    return found + [values | {name: values[copy] for name, copy in names.items()} for values in found]
