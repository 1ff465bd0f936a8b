"""The named models. Each is only a formula in x and y: the search needs nothing more."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.names import find_column, listed
from piazzi.formula.tokens import quote

if TYPE_CHECKING:
    from piazzi.formula.model import Model


class Entry(NamedTuple):
    name: str
    formula: str
    description: str


class Meaning(NamedTuple):
    """What a model's description says, and its formula does not."""

    positive: tuple[str, ...] = ()  # With a negative Km, the curve is no longer enzyme kinetics.
    unsigned: tuple[str, ...] = ()  # Parameters whose sign is only a convention.
    slope: str = ""  # With `top` above `bottom`, its sign says whether the curve rises.
    dose: bool = False  # Whether x is a dose, and not its logarithm.


# Of two models with as many parameters that fit equally well, `discover` prefers the earlier.
_TABLE = """
constant | level | No dependence on x
proportional | slope*x | Straight line through the origin
line | intercept + slope*x | Straight line
quadratic | c0 + c1*x + c2*x^2 | Parabola
exponential | initial*exp(rate*x) | Growth or decay at a constant relative rate
exponential_decay | initial*exp(-x/tau) | First-order decay to zero, with time constant tau
exponential_offset | offset + amplitude*exp(-x/tau) | Relaxation to a level, as in Newton's cooling
exponential_rise | plateau*(1 - exp(-rate*x)) | First-order rise from zero to a plateau
power | scale*x^exponent | Power law: allometry, Freundlich isotherm
power_offset | offset + scale*x^exponent | Power law above a level: Herschel-Bulkley flow
logarithmic | intercept + slope*log(x) | Equal steps for equal ratios of x
square_root | intercept + slope*sqrt(x) | Diffusion-limited growth
reciprocal | offset + scale/x | Inverse proportion above a level
inverse_square | scale/x^2 | Intensity at a distance from a point source
michaelis_menten | Vmax*x/(Km + x) | Enzyme kinetics; also Langmuir, Monod and one-site binding
hyperbolic_decay | initial/(1 + x/half) | Second-order decay, halved at x = half
arrhenius | prefactor*exp(-activation/x) | Rate against absolute temperature; activation is Ea/R
logistic | capacity*logistic(rate*(x - midpoint)) | S-shaped growth to a carrying capacity
gompertz | capacity*exp(-exp(-rate*(x - inflection))) | S-shaped growth with a slow approach to its limit
hill | top/(1 + (ec50/x)^hill) | Cooperative binding; dose-response from zero
gaussian | height*exp(-(x - center)^2/(2*sigma^2)) | Bell-shaped peak
lorentzian | height/(1 + ((x - center)/hwhm)^2) | Resonance line; hwhm is its half width at half height
sine | offset + amplitude*sin(omega*x + phase) | Steady oscillation, of period 2*pi/omega
cubic | c0 + c1*x + c2*x^2 + c3*x^3 | Polynomial of degree 3
sigmoid | bottom + (top - bottom)*logistic((x - midpoint)/width) | Boltzmann step; dose-response against log dose
dose_response | bottom + (top - bottom)/(1 + (ec50/x)^hill) | Four-parameter logistic (4PL) against dose
gaussian_offset | offset + height*exp(-(x - center)^2/(2*sigma^2)) | Bell-shaped peak on a flat background
lorentzian_offset | offset + height/(1 + ((x - center)/hwhm)^2) | Resonance line on a flat background
double_exponential | a1*exp(-x/tau1) + a2*exp(-x/tau2) | Two decays at once; two-compartment kinetics
stretched_exponential | initial*exp(-(x/tau)^beta) | Kohlrausch relaxation; Weibull survival
weibull | plateau*(1 - exp(-(x/scale)^shape)) | Cumulative failures, dissolution, Avrami kinetics
substrate_inhibition | Vmax*x/(Km + x + x^2/Ki) | Haldane kinetics: the rate falls at high concentration
bateman | scale*(exp(-ke*x) - exp(-ka*x)) | Absorption and elimination after one dose
von_bertalanffy | limit*(1 - exp(-rate*(x - x0))) | Length at age
rational | (a0 + a1*x)/(1 + b1*x) | Ratio of two lines: a hyperbola with free asymptotes
binding_nonspecific | Bmax*x/(Kd + x) + background*x | One-site binding with a nonspecific part
ricker | slope*x*exp(-x/peak) | Rise and fall with its top at x = peak: stock and recruitment
power_cutoff | scale*x^exponent*exp(-x/cutoff) | Power law with an exponential tail; gamma variate
lognormal | height*exp(-log(x/mode)^2/(2*sigma^2)) | Peak that is bell-shaped against log x
van_deemter | eddy + diffusion/x + transfer*x | Plate height against flow; any cost with an optimum
damped_sine | offset + amplitude*exp(-x/tau)*sin(omega*x + phase) | Ringing that dies away
sine_trend | intercept + slope*x + amplitude*sin(omega*x + phase) | Cycle on a straight trend
linear_plateau | plateau + slope*min(x - knot, 0) | Line that levels off at a knot
segmented | level + slope1*min(x - knot, 0) + slope2*max(x - knot, 0) | Two lines that meet at a knot
step | where(x < edge, before, after) | Sudden change of level
erf_step | bottom + (top - bottom)*erfc((center - x)/(sqrt(2)*sigma))/2 | Blurred edge; cumulative normal
richards | capacity/(1 + exp(-rate*(x - location)))^shape | S-shaped growth with free asymmetry
dose_response_5pl | bottom + (top - bottom)/(1 + (location/x)^hill)^asymmetry | Five-parameter logistic (5PL)
double_exponential_offset | offset + a1*exp(-x/tau1) + a2*exp(-x/tau2) | Two decays to a level
gaussian_slope | intercept + slope*x + height*exp(-(x - center)^2/(2*sigma^2)) | Peak on a sloping background
pseudo_voigt | offset + height*(eta/(1 + ((x - center)/hwhm)^2) + (1 - eta)*exp(-log(2)*((x - center)/hwhm)^2)) | \
Peak between Gaussian (eta = 0) and Lorentzian (1)
double_gaussian | height1*exp(-(x - center1)^2/(2*sigma1^2)) + height2*exp(-(x - center2)^2/(2*sigma2^2)) | Two peaks
quartic | c0 + c1*x + c2*x^2 + c3*x^3 + c4*x^4 | Polynomial of degree 4
rational_quadratic | (a0 + a1*x + a2*x^2)/(1 + b1*x + b2*x^2) | Ratio of two parabolas
"""
_ENTRIES = {
    name: Entry(name, f"y = {right}", description)
    for name, right, description in (line.split(" | ") for line in _TABLE.strip().splitlines())
}
_OTHER_NAMES = {
    "linear": "line", "parabola": "quadratic", "exponential_growth": "exponential", "power_law": "power",
    "langmuir": "michaelis_menten", "monod": "michaelis_menten", "boltzmann": "sigmoid", "4pl": "dose_response",
    "5pl": "dose_response_5pl", "biexponential": "double_exponential", "sinusoid": "sine",
}  # fmt: skip
_ANY_ORIGIN = (
    "exponential", "exponential_decay", "exponential_offset", "double_exponential", "double_exponential_offset",
    "sine", "damped_sine", "sine_trend", "rational", "rational_quadratic",
)  # fmt: skip
_POSITIVE = {
    "exponential": "rate", "exponential_decay": "tau", "exponential_rise": "rate", "michaelis_menten": "Km",
    "hyperbolic_decay": "half", "arrhenius": "activation", "substrate_inhibition": "Km Ki", "bateman": "ke ka",
    "von_bertalanffy": "rate", "binding_nonspecific": "Kd", "ricker": "peak", "power_cutoff": "cutoff",
    "double_exponential": "tau1 tau2", "double_exponential_offset": "tau1 tau2", "van_deemter": "diffusion transfer",
}  # fmt: skip
_UNSIGNED = {
    **dict.fromkeys(("gaussian", "gaussian_offset", "gaussian_slope", "lognormal"), "sigma"),
    **dict.fromkeys(("lorentzian", "lorentzian_offset", "pseudo_voigt"), "hwhm"),
    **dict.fromkeys(("sine", "damped_sine", "sine_trend"), "amplitude omega"),
    "double_gaussian": "sigma1 sigma2",
}
_SLOPES = {"sigmoid": "width", "erf_step": "sigma", "dose_response": "hill", "dose_response_5pl": "hill"}
_OF_DOSES = ("hill", "dose_response", "dose_response_5pl")
_VARIABLE = re.compile(r"\b[xy]\b")


def models() -> tuple[Entry, ...]:
    """The catalogue: each model's name, formula and description."""
    return tuple(_ENTRIES.values())


@lru_cache(maxsize=256)
def meaning_of(name: str) -> Meaning:
    """Empty for a name that is not in the catalogue."""
    positive, unsigned = (tuple(table.get(name, "").split()) for table in (_POSITIVE, _UNSIGNED))
    return Meaning(positive, unsigned, _SLOPES.get(name, ""), name in _OF_DOSES)


def is_entry(name: str) -> bool:
    return name.lower() in _ENTRIES or name.lower() in _OTHER_NAMES


def find_entry(name: str) -> Entry:
    """The model of this name, whatever its case and whether spaces, hyphens or underscores join its words."""
    key = re.sub(r"[\s_-]+", "_", name.strip().lower())
    entry = _ENTRIES.get(_OTHER_NAMES.get(key, key))
    if entry is None and key in ("peak", "peaks", "voigt", "emg"):
        shape = "gaussian" if key.startswith("peak") else key
        remedy = f"Write peaks({shape}, 1) + line for one peak on a line, or peaks({shape}) to have them counted."
        raise FormulaError(f"The catalogue has no model {name!r}.", remedy)
    if entry is None:
        import difflib

        close = difflib.get_close_matches(key[:100], [*_ENTRIES, *_OTHER_NAMES], 1)
        guess = f"Did you mean {close[0]}? " if close else ""
        raise FormulaError(
            f"The catalogue has no model {name!r}.",
            f"{guess}`piazzi models` lists the names. An equation needs '=', as in y = a + b*x.",
        )
    return entry


def choose_xy(columns: Sequence[str], x: str | None, y: str | None) -> tuple[str, str]:
    """The predictor and the response. They may be left out only when there are two columns.

    Then x is the first and y the second, unless the columns' own names are x and y.
    """
    x, y = (None if name is None else find_column(str(name), columns) for name in (x, y))
    if x is None or y is None:
        if len(columns) < 2:
            found = f"only {listed(columns)}" if columns else "no column"
            raise FormulaError(f"A curve needs two columns, and the data has {found}.", "Add a column for x.")
        if len(columns) > 2:
            missing = " and ".join(role for role, name in (("x", x), ("y", y)) if name is None)
            raise FormulaError(
                f"The data has {len(columns):,} columns, so {missing} must be named.",
                f"Choose from {listed(columns)}.",
            )
        first, second = columns
        unnamed = x is None and y is None
        swapped = first.lower() == "y" or second.lower() == "x" if unnamed else x == second or y == first
        x, y = (second, first) if swapped else (first, second)
    if x == y:
        raise FormulaError(f"x and y are both {x!r}.", f"Choose two of {listed(columns)}.")
    return x, y


def bind_catalogue(name: str, columns: Sequence[str], x: str | None, y: str | None) -> Model:
    return _bound(find_entry(name), *choose_xy(columns, x, y))


def shifted(x: str, origin: float) -> str:
    """The text for x, counted from an origin."""
    return f"({x} {'-' if origin > 0 else '+'} {repr(abs(origin)).removesuffix('.0')})" if origin else x


def bind_from(name: str, x: str, y: str, origin: float) -> Model:
    """The same curves, with amplitudes that belong to x = origin. At x = 0 they may be beyond float64."""
    entry = find_entry(name)
    if entry.name in _ANY_ORIGIN and origin:
        entry = entry._replace(formula=re.sub(r"\bx\b", shifted("x", origin), entry.formula))
    return _bound(entry, x, y)


@lru_cache(maxsize=512)
def _bound(entry: Entry, x: str, y: str) -> Model:
    # Graphs need NumPy, which listing the catalogue does not.
    from piazzi.formula.graph import column, parameter
    from piazzi.formula.model import Model
    from piazzi.formula.parser import parse_equation

    columns = {"x": x, "y": y}
    right = parse_equation(entry.formula)[1]
    parameters = tuple(dict.fromkeys(token.text for token in right.names() if token.text not in columns))
    # Backticks tell a column from a parameter of the same name.
    spelt = {role: f"`{name}`" if name in parameters else quote(name) for role, name in columns.items()}
    return Model(
        text=_VARIABLE.sub(lambda match: spelt[match[0]], entry.formula),
        left=column(y),
        right=right.graph(lambda token: column(x) if token.text == "x" else parameter(token.text)),
        parameters=parameters,
        name=entry.name,
    )
