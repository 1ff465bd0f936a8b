"""A function of the parameters, with its uncertainty.

The standard error is the delta method's, and so is the interval while the fit and the function are nearly
straight across it. Where the fit is not, the interval is the function's profile. Where only the function bends,
one of a single quantity carries that quantity's interval over, and a ratio gets Fieller's.
"""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Mapping

import numpy as np

from piazzi.errors import FitError, FormulaError
from piazzi.formula.graph import Node, column, constant, parameter, parameters_in, substitute
from piazzi.formula.model import JointModel, Model
from piazzi.formula.names import is_pi, listed, suggest
from piazzi.formula.parser import PI, parse_expression
from piazzi.formula.peak_measures import measures_in, measures_of
from piazzi.formula.tokens import Token, quote
from piazzi.inference.coefficients import Intervals, critical_value
from piazzi.inference.estimate import Estimate
from piazzi.inference.extrapolation import warn
from piazzi.inference.profile import intervals_along, profile_of
from piazzi.inference.propagation import carried, chain_of, fieller_interval, image
from piazzi.inference.quadratic import NEARLY
from piazzi.inference.region import LEVEL, affordable, region_of, stricter
from piazzi.inference.restating import linearised, restate
from piazzi.inference.slices import bending, further_slices, slices_of
from piazzi.inference.widening import stretched, widening
from piazzi.kernels.passes import evaluate
from piazzi.kernels.rows import AbsentRows, Rows
from piazzi.model.parameters import UNBOUNDED
from piazzi.pipeline.estimation import Estimation
from piazzi.solve.optimum import Coordinates
from piazzi.solve.solution import Solution

_MOST_CANCELLATION = 1e12
_RUNAWAY = 30.0  # In reaches of the Wald interval.
_NAMED = re.compile(r"""\s*([^=<>!"'`\[]*[^=<>!"'`\[\s])\s*=(?!=)(.*)""", re.DOTALL)


def split_name(text: str) -> tuple[str, str]:
    """The name and the expression in "pIC50 = -log10(ec50)". An expression alone is its own name."""
    if not isinstance(text, str):
        raise FormulaError(f"The expression is {text!r}.", 'Give a function of the parameters as text: "log(2)/k".')
    found = _NAMED.fullmatch(text)
    return (found[1], found[2].strip()) if found else (text, text)


def listed_expressions(given: str | Iterable[str]) -> list[str]:
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if len({split_name(text)[0] for text in texts}) < len(texts):
        raise FormulaError("Two derived quantities have the same name.", "Give each its own.")
    return texts


def derivable(model: Model) -> tuple[str, ...]:
    """The names that an expression may use."""
    return *model.parameters, *measures_of(model)


def derive_all(problem: Estimation, solution: Solution, given: str | Iterable[str], method: str) -> list[Estimate]:
    """For a report. In a joint fit, a function of the groups' own parameters is derived for each group."""
    copies: dict[str, dict[str, str]] = {}
    known = derivable(problem.model)
    for name in known if isinstance(problem.model, JointModel) else ():
        base, bracket, group = name.partition("[")
        if bracket:
            copies.setdefault(bracket + group, {})[base] = quote(name)
    texts = []
    for text in listed_expressions(given):
        name, expression = split_name(text)
        each = {group: _renamed(expression, own, known) for group, own in copies.items()}
        texts += (
            [(name + group, own) for group, own in each.items()] if len({*each.values()}) > 1 else [(name, expression)]
        )
    method = "wald" if method == "wald" else "auto"
    return [_derived(problem, solution, name, expression, LEVEL, method) for name, expression in texts]


def _renamed(text: str, names: Mapping[str, str], parameters: Collection[str]) -> str:
    text = _with_backticks(text, parameters)
    for start, end in sorted({t.span for t in parse_expression(text).names() if t.text in names}, reverse=True):
        text = text[:start] + names[text[start:end].strip("`")] + text[end:]
    return text


def derive(problem: Estimation, solution: Solution, text: str, level: float, method: str) -> Estimate:
    return _derived(problem, solution, *check_expression(text, derivable(problem.model), method), level, method)


def check_expression(text: str, parameters: Collection[str], method: str) -> tuple[str, str]:
    """Its name and its expression, if that is one of these parameters."""
    if method not in ("auto", "wald"):
        raise FormulaError(f"method is {method!r}.", 'Use "wald", or "auto", which gives the profile where it differs.')
    name, expression = (text, text) if isinstance(text, str) and text.strip() in parameters else split_name(text)
    _graph(expression, parameters)
    return name, expression


def _derived(
    problem: Estimation, solution: Solution, name: str, expression: str, level: float, method: str
) -> Estimate:
    critical, at = critical_value(solution, level), solution.user
    typed, fixed = _graph(expression, derivable(problem.model)), problem.parameters.fixed
    held = {parameter(name): constant(value) for name, value in fixed.items()}
    measures = {name: substitute(graph, held) for name, graph in measures_in(problem.model, typed).items()}
    node = substitute(typed, held | measures)
    names, (value, jacobian) = parameters_in(node), linearised(solution.user, node)
    open_ended = [name for name in at.undetermined() if name in names]
    if open_ended and not (at.estimable(jacobian[None])[0] and all(jacobian[at.free.index(n)] for n in open_ended)):
        raise FitError(
            f"{expression!r} depends on {listed(open_ended)}, which the data does not determine.",
            "Ask for a combination that the model holds, or fix one of those parameters.",
        )
    if not math.isfinite(value):
        raise FitError(f"{expression!r} is {value} at the estimates.", "Check its logarithms, roots and divisors.")
    bends = method == "auto" and not open_ended
    profiled = _from_profile(problem, solution, node, level) if names and bends else None
    if not set(names).isdisjoint(solution.pinned):
        return Estimate(value, math.nan, *(profiled or (math.nan, math.nan)), level, name)
    if names and not (jacobian.any() and np.isfinite(jacobian).all()):
        cause = f"{expression!r} is flat or vertical at the estimates, so it has no standard error."
        raise FitError(cause, "Derive the quantity inside it, and judge by that interval.")
    if not names:
        return Estimate(value, 0.0, value, value, level, name)
    error = math.hypot(*(jacobian @ at.root)) * solution.scale
    if math.hypot(*(np.abs(jacobian) @ abs(at.root))) * solution.scale > _MOST_CANCELLATION * error:
        raise FitError(
            f"The terms of {expression!r} cancel to more digits than the estimates have.",
            "For a point on the curve use `predict` and `interval`, or subtract a round number from the predictor.",
        )
    reach = critical * error
    low, high = profiled or (value - reach, value + reach)
    if reach > 0 and bends and not profiled:
        tangents = {name: _tangent(at, graph) for name, graph in measures.items()}  # Their inner steps are no ratios.
        bent = fieller_interval(solution, substitute(typed, held | tangents), critical)
        if max(abs(bent[0] - low), abs(bent[1] - high)) > NEARLY * reach:
            low, high = bent
    if solution.is_widened:
        low, high = stretched(value, (low, high), widening(solution, (jacobian @ at.root)[None], level).item())
    return Estimate(value, error, low, high, level, name)


def _graph(text: str, parameters: Collection[str]) -> Node:
    if text.strip() in parameters:
        return parameter(text.strip())
    text = _with_backticks(text, parameters)

    def resolve(token: Token) -> Node:
        if token.text in parameters:
            return parameter(token.text)
        if is_pi(token):
            return PI
        remedy = suggest(token.text, list(parameters), "parameters")
        raise FormulaError(f"The fit has no parameter {token.text!r}.", remedy, text, token.span)

    return parse_expression(text).graph(resolve)


def _with_backticks(text: str, parameters: Collection[str]) -> str:
    """Quote names such as Vm[treated], so that they can be typed as the report prints them."""
    awkward = sorted((name for name in parameters if name in text and quote(name) != name), key=len, reverse=True)
    if not awkward:
        return text

    def quoted(match: re.Match[str]) -> str:
        name = match[0]
        if name not in parameters:
            return name
        if name != "pi" and _is_expression_of(name, parameters):
            remedy = f"Write {quote(name)} for the parameter, or put a space or brackets in the expression."
            raise FormulaError(f"{name} is both a parameter and a function of others.", remedy, text, match.span())
        return quote(name)

    return re.sub(rf"`[^`]*`|(?<![\w.])(?:{'|'.join(map(re.escape, awkward))})(?![\w.])", quoted, text)


def _is_expression_of(text: str, parameters: Collection[str]) -> bool:
    try:
        return all(token.text in parameters for token in parse_expression(text).names())
    except FormulaError:
        return False


def _tangent(at: Coordinates, node: Node) -> Node:
    value, slopes = linearised(at, node)
    terms = zip(at.free, slopes.tolist(), strict=True)
    return sum((slope * (parameter(name) - at.values[name]) for name, slope in terms if slope), constant(value))


def _from_profile(problem: Estimation, solution: Solution, node: Node, level: float) -> tuple[float, float] | None:
    """The function's range over the confidence region. None where Wald's form serves, or is all that there is."""
    region, chain = region_of(problem, solution, level), chain_of(node)
    inner, names = chain[-1], parameters_in(node)
    if not region.intervals:
        return None
    if len(names) == 1:
        ends = region.intervals[names[0]]
        return carried(chain, ends if inner.op == "parameter" else image(inner, parameter(names[0]), ends))
    cheap = None if isinstance(problem.rows, AbsentRows) or solution.classical else affordable(problem, solution)
    if cheap and (restated := restate(cheap, solution, inner, level)):
        profile = profile_of(restated.problem, restated.solution, stricter(level) if region.faint else level)
        return profile and carried(chain, intervals_along(profile, [restated.name])[restated.name])
    if not (slices := [*slices_of(problem, solution, level), *further_slices(problem, solution, level)]):
        return None
    values, reach = [], critical_value(solution, level) * solution.scale
    factors = {name for name in bending(problem, solution) if _is_factor(solution.params[name], region.intervals[name])}
    for at in (solution.user, *slices) if solution.pinned else slices:
        values += _extremes(at, inner, reach, region.intervals, factors)
    if not all(math.isfinite(end) for name in names for end in region.intervals.get(name, ())):
        # The slices stop short of an open end, so a function that is still running away there has no limit.
        value, slopes = linearised(solution.user, inner)
        far = _RUNAWAY * reach * math.hypot(*(slopes @ solution.user.root))
        values += [math.copysign(math.inf, end - value) for end in values if abs(end - value) > far > 0]
    if isinstance(problem.rows, AbsentRows):
        warn(
            f"This fit has no rows to profile, so the interval of a function of {listed(names)} is approximate. "
            "For the exact one, derive it from the fit to the data.",
            UserWarning,
        )
    return carried(chain, (float(np.fmin.reduce(values)), float(np.fmax.reduce(values))))


def _is_factor(value: float, ends: tuple[float, float]) -> bool:
    """Whether an interval is nearer to symmetric in the logarithm."""
    low, high = sorted(end / value for end in ends) if value else (0.0, 0.0)
    return low >= 0 and (high - 1) ** 2 * low > (1 - low) ** 2 if low else high == math.inf


def _extremes(at: Coordinates, node: Node, reach: float, limits: Intervals, factors: Collection[str]) -> list[float]:
    """The function at the two ends of a slice along its gradient. No parameter leaves its own interval."""
    value, slopes = linearised(at, node)
    if not 0 < (size := math.hypot(*(slopes @ at.root))) < math.inf:
        return [value]
    ends = {name: np.full(2, at.values[name]) for name in parameters_in(node)}
    with np.errstate(all="ignore"):
        for name, step in zip(at.free, at.root @ (slopes @ at.root) * (reach / size), strict=True):
            if name in ends:
                here, steps = ends[name], np.array([-step, step])
                moved = here * np.exp(steps / here) if name in factors else here + steps
                ends[name] = np.clip(moved, *limits.get(name, UNBOUNDED))
    found = evaluate([substitute(node, {parameter(name): column(name) for name in ends})], Rows(ends, 2))[0]
    return [value, *found.tolist()]
