"""Draw the parameters of a system from the sizes that its equations imply, whatever the units.

The terms of a sum are of one size, the argument of a function is of order one, a state changes by its own size in
some part of the time observed, and a response is as large as its readings. In logarithms these are linear equations
for the parameters and the hidden states. Each draw solves them by least squares, at random rows and with noise.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from piazzi.formula.graph import ONE, ZERO, Node, column, columns_in, parameter, substitute, walk
from piazzi.formula.hidden import HIDDEN, SUPPLIED
from piazzi.formula.system import OUTPUT, Dynamics, System
from piazzi.kernels.compile import Floats
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import Rows
from piazzi.model.parameters import Names

Form = dict[Node, float]  # The logarithm of a size, as a sum of powers of other sizes.

_SUMS = frozenset({"add", "sub", "min", "max", "lt", "le", "eq", "ne", "atan2"})
_SAME_SIZE = frozenset({"neg", "abs"})
_TRUTHS = frozenset({"lt", "le", "eq", "ne", "sign"})
_ROWS = 3  # Each equation is taken at one of so many random rows.
_WEIGHTINGS = 4


def _pace(k: int) -> Node:
    return column(f"{HIDDEN}pace {k}")


class Balances(NamedTuple):
    """matrix·log|unknowns| + given·log|knowns| ≈ 0, with a row for each equation."""

    unknowns: tuple[Node, ...]
    knowns: tuple[Node, ...]
    matrix: Floats
    given: Floats


def _plus(first: Form, second: Form, factor: float = 1.0) -> Form:
    return {node: first.get(node, 0.0) + factor * second.get(node, 0.0) for node in (*first, *second)}


@lru_cache(maxsize=256)
def _balances(pairs: tuple[tuple[Node, Node], ...], unknown: frozenset[Node]) -> Balances:
    """Each pair is of one size."""
    forms: dict[Node, Form] = {}
    open_nodes, equations = set(unknown), []
    for node in walk([side for pair in pairs for side in pair]):
        if node not in unknown and open_nodes.isdisjoint(node.args):
            forms[node] = {node: 1.0}
            continue
        open_nodes.add(node)
        sides = [forms[a] for a in node.args[node.op == "where" :] if a is not ZERO]
        if not node.args:
            forms[node] = {node: 1.0}
        elif node.op in ("mul", "div"):
            forms[node] = _plus(sides[0], sides[-1], 1.0 if node.op == "mul" else -1.0)
        elif node.op == "sqrt" or (node.op == "pow" and node.args[1].op == "constant"):
            forms[node] = _plus({}, sides[0], node.args[1].value if node.op == "pow" else 0.5)
        elif node.op in _SUMS or node.op in _SAME_SIZE or node.op in ("where", "sign"):
            equations += [_plus(sides[0], sides[1], -1.0)] if len(sides) > 1 else []
            forms[node] = {} if node.op in _TRUTHS or not sides else _plus(_plus({}, sides[0], 0.5), sides[-1], 0.5)
        elif node.op == "pow":  # Until the exponent is drawn, it is taken as 1.
            equations.append(forms[node.args[1]])
            forms[node] = sides[0]
        else:
            equations += sides
            forms[node] = {}
    for a, b in pairs:
        if a is not ZERO and b is not ZERO:
            equations.append(_plus(forms[a], forms[b], -1.0))
    equations = [form for form in equations if any(form[node] for node in unknown.intersection(form))]
    nodes = dict.fromkeys(node for form in equations for node in form)
    unknowns, knowns = (tuple(node for node in nodes if (node in unknown) == wanted) for wanted in (True, False))
    matrix, given = (
        np.array([[form.get(node, 0.0) for node in some] for form in equations]).reshape(len(equations), len(some))
        for some in (unknowns, knowns)
    )
    return Balances(unknowns, knowns, matrix, given)


class Outline(NamedTuple):
    """The equations of a system with every parameter as a column, so that each draw is a row."""

    pairs: tuple[tuple[Node, Node], ...]
    hidden: tuple[Node, ...]  # States that are not observed.
    firsts: dict[str, str]  # Parameters that are an observed state's initial value, with its column.
    places: dict[str, Node]  # Parameters that are taken from, or compared with, something known.
    signed: frozenset[str]  # Those that are as likely negative as not.
    inner: frozenset[Node]  # Those inside a function, whose value then sets the size of others.
    exponents: frozenset[str]
    observed: tuple[str, ...]  # For each state, its column or "".


def _drawn(name: str) -> Node:
    return column(f"{HIDDEN}drawn {name}")


@lru_cache(maxsize=128)
def _outline(system: System, names: Names) -> Outline:
    dynamics = system.dynamics or Dynamics("", None, ())
    seen = {o.right: o.left for o in system.sizes if o.left.op == "column" and o.right.op == "column"}
    seen = {state.value: seen[state.value] for state in dynamics.states if state.value in seen}
    drawn = {parameter(name): _drawn(name) for name in names}
    sides = [(output.right, output.left) for output in system.sizes]
    for k, state in enumerate(dynamics.states):
        sides += [(state.rate, _pace(k) if state.value in seen else _pace(k) * state.value)]
        sides += [(state.initial, state.value)] if state.initial is not ZERO else []
    pairs = tuple((substitute(a, seen | drawn), substitute(b, seen | drawn)) for a, b in sides)
    nodes, name_of = walk([side for pair in pairs for side in pair]), {leaf: p.name for p, leaf in drawn.items()}
    hidden = tuple(node for node in nodes if node.op == "column" and node.name.startswith(SUPPLIED))
    firsts = {s.initial.name: seen[s.value].name for s in dynamics.states if s.initial in drawn and s.value in seen}
    places, signed = {}, {s.initial.name for s in dynamics.states if s.initial in drawn and s.value not in seen}
    for node in nodes:
        for own, other in (node.args, node.args[::-1]) if node.op in ("sub", "lt", "le") else ():
            if own in name_of and other.has_data and {*name_of, *hidden}.isdisjoint(walk([other])):
                places[name_of[own]] = other
    functions = [n for n in nodes if n.args and n.op not in {*_SUMS, *_SAME_SIZE, "mul", "div", "where", "sqrt"}]
    inside = [a for n in functions for a in n.args[n.op == "pow" :]]
    exponents = frozenset(name_of[n.args[1]] for n in functions if n.op == "pow" and n.args[1] in name_of)
    observed = tuple(seen[state.value].name if state.value in seen else "" for state in dynamics.states)
    inner = frozenset(name_of).intersection(walk(inside))
    return Outline(pairs, hidden, firsts, places, frozenset(signed), inner, exponents, observed)


class Magnitudes:
    """Draws for one system, at the rows of a sample."""

    def __init__(self, system: System, free: Names, held: Mapping[str, float], sample: Rows) -> None:
        self.outline, self.free, self.held, self.sample = _outline(system, free), free, held, sample
        self.spreads, self.times = [], np.ones(2)
        if dynamics := system.dynamics:
            times = np.unique(sample[dynamics.time])
            times = np.abs(times - (times[0] if dynamics.start is None else dynamics.start))
            self.times = times[times > 0] if times.any() else self.times
            self.spreads = [
                (np.ptp(sample[n]) or abs(sample[n][0]) or 1.0) if n else 1.0 for n in self.outline.observed
            ]
            order = np.argsort(sample[dynamics.time], kind="stable")
            self.firsts = {name: self._earliest(system, own, order) for name, own in self.outline.firsts.items()}

    def _earliest(self, system: System, name: str, order: np.ndarray) -> tuple[float, float]:
        """A column's first reading, and how far the initial value may be from it."""
        values = self.sample[name][order]
        if OUTPUT in self.sample.names:
            k = next(k for k, output in enumerate(system.outputs) if output.left is column(name))
            values = values[own] if (own := self.sample[OUTPUT][order] == k).any() else values
        return float(values[0]), 0.03 * float(np.ptp(values))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        """(free parameters, draws)."""
        outline, sample = self.outline, self.sample
        picks = rng.integers(sample.count, size=count * _ROWS)
        columns = {name: sample[name][picks] for name in sample.names}
        # Time scales run from the first gap to beyond the last reading. The rates of one draw are often alike.
        low, high = math.log(self.times.min()) - 0.5, math.log(self.times.max()) + 0.5
        common, scatter = rng.uniform(low, high, count), rng.random(count) < 0.3
        for k, spread in enumerate(self.spreads):
            logs = np.where(scatter, rng.uniform(low, high, count), common + 0.7 * rng.standard_normal(count))
            columns[_pace(k).name] = np.tile(spread * np.exp(-logs), _ROWS)

        values = {name: np.exp(0.4 * rng.standard_normal(count) - 0.1) for name in sorted(outline.exponents)}
        for name, other in outline.places.items():
            around = evaluate([other], Rows(columns, count * _ROWS), self.held)[0].reshape(_ROWS, count)
            values[name] = around[0] + (around[1] - around[2]) * rng.standard_normal(count) * rng.random(count) ** 2
        for name in outline.firsts:
            values[name] = self.firsts[name][0] + self.firsts[name][1] * rng.standard_normal(count)
        signs = {
            name: np.where(rng.random(count) < (0.4 if name in outline.signed else 0.1), -1.0, 1.0)
            for name in self.free
        }
        for wanted in (outline.inner, None) if outline.inner else (None,):
            sizes = self._sizes(values, columns, count, rng)
            for name in self.free:
                if name not in values and (wanted is None or _drawn(name) in wanted):
                    values[name] = signs[name] * sizes.get(_drawn(name), np.exp(rng.standard_normal(count)))
        return np.array([values[name] for name in self.free]).reshape(-1, count)

    def _sizes(
        self, values: Mapping[str, Floats], columns: dict[str, Floats], count: int, rng: np.random.Generator
    ) -> dict[Node, Floats]:
        """Of all that has no value yet."""
        unknown = frozenset(_drawn(name) for name in self.free if name not in values).union(self.outline.hidden)
        unknowns, knowns, matrix, given = _balances(self.outline.pairs, unknown)
        if not unknowns:
            return {}
        columns = columns | {_drawn(name).name: np.tile(found, _ROWS) for name, found in values.items()}
        rows = Rows({name: columns[name] for name in columns_in(*knowns)}, count * _ROWS)
        with np.errstate(all="ignore"):
            logs = np.log(np.abs(evaluate(knowns or [ONE], rows, self.held)))[: len(knowns)]
            usable = np.isfinite(logs)
            usual = np.where(usable, logs, 0.0).sum(axis=1) / np.maximum(usable.sum(axis=1), 1)
            logs = np.where(usable, logs, usual[:, None])
        rights = (given @ logs).reshape(len(given), _ROWS, count)
        choice = rng.integers(_ROWS, size=(len(given), 1, count)) * (rng.random(count) < 0.7)
        noise = rng.standard_normal((len(given), count)) * rng.choice([0.5, 1.0, 2.0, 3.0], count)
        rights = noise - np.take_along_axis(rights, choice, axis=1)[:, 0]
        solved = np.empty((len(unknowns), count))
        for k in range(_WEIGHTINGS):  # Where the equations disagree, each has its turn to prevail.
            weighted = matrix.T * np.exp(2.0 * min(k, 1) * rng.standard_normal(len(matrix)))
            normal = weighted @ matrix + 1e-6 * np.eye(len(unknowns))
            solved[:, k::_WEIGHTINGS] = np.linalg.solve(normal, weighted @ rights[:, k::_WEIGHTINGS])
        return dict(zip(unknowns, np.exp(np.clip(solved, -300, 300)), strict=True))
