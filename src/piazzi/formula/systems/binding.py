"""Bind the lines of a model to the columns of the data."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache

from piazzi.errors import FormulaError
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, columns_in, parameters_in, walk
from piazzi.formula.hidden import SUPPLIED
from piazzi.formula.model import Model, check_parameter_count
from piazzi.formula.names import Naming, is_pi, listed, match_system, suggest, unknown_column
from piazzi.formula.parser import FORMS
from piazzi.formula.system import Dynamics, Output, Root, Stage, State, Surface, System, by_output
from piazzi.formula.systems.complex import part_names
from piazzi.formula.systems.lines import TypedLine, parse_lines
from piazzi.formula.systems.resolution import Resolver
from piazzi.formula.tokens import Token

MOST_STATES = 100
MOST_OUTPUTS = 100
_MOST_VARIABLES = 256  # Of a differential equation: its sensitivities lie side by side in one block.


@lru_cache(maxsize=256)
def is_plain(text: str, naming: Naming) -> bool:
    """Whether the text is one real equation with a response on its left, and all else on its right."""
    lines = parse_lines(text, naming.columns)
    if len(lines) != 1 or lines[0].kind != "equation":
        return not lines
    (line,), known = lines, {name.casefold() for name in naming.columns if name not in naming.declared}
    if any(
        t.kind == "imaginary" or (n and t.text in FORMS and t.text != "lag")
        for side in line[1:3]
        for t, n in side.steps
    ):
        return False
    left, right = ({t.text for t in side.names(lagged=False) if not is_pi(t)} for side in line[1:3])
    data = {name for name in left | right if name.casefold() in known}
    if left and left <= data:
        return not (len(left) == 1 and left <= right)
    if not left and any(token.lag for token in line.left.names()):
        return False
    return bool(line.name) or len(data) < 2  # A slip, which the plain equation's errors describe.


@lru_cache(maxsize=256)
def bind_system(text: str, naming: Naming, units: tuple[tuple[str, Node], ...] = ()) -> Model:
    """`units` has the standard deviation of each coordinate, should the model be a surface."""
    return _Binder(text, naming).model(dict(units))


class _Binder:
    def __init__(self, text: str, naming: Naming) -> None:
        self.text, self.naming, self.lines = text, naming, parse_lines(text, naming.columns)
        self.rates, self.initials = (self._by_state(kind) for kind in ("rate", "initial"))
        self.equations = [line for line in self.lines if line.kind == "equation"]
        self.tokens = [t for line in self.lines for side in line[1:3] for t in side.names()]
        self.tokens += [Token("name", name, line.span) for name, line in self.rates.items()]
        self.tokens += [Token("name", f"{n}_0", line.span) for n, line in self.rates.items() if n not in self.initials]
        own = {*self.rates, *(line.name for line in self.equations)}
        self.columns = match_system(text, self.tokens, own, naming)
        self.given: dict[str, TypedLine] = {}  # The line of each definition and response.
        self.measured: list[TypedLine] = []
        self.surfaces: list[TypedLine] = []
        for line in self.equations:
            self._classify(line)
        self.resolver = Resolver(text, self.given, tuple(self.rates), self.columns, naming.declared)

    def _error(self, line: TypedLine, cause: str, remedy: str) -> FormulaError:
        return FormulaError(cause, remedy, self.text, line.span)

    def _by_state(self, kind: str) -> dict[str, TypedLine]:
        found: dict[str, TypedLine] = {}
        for line in self.lines:
            if line.kind == kind and found.setdefault(line.subject, line) is not line:
                what = "rate" if kind == "rate" else "initial value"
                raise self._error(line, f"The {what} of {line.subject!r} is given twice.", "Keep one, or add them up.")
        return found

    def _classify(self, line: TypedLine) -> None:
        names = list(dict.fromkeys(t.text for t in line.left.names(lagged=False) if not is_pi(t)))
        if not names and not line.name and any(token.lag for token in line.left.names()):
            raise self._error(line, "The left side holds only earlier rows.", "Put the response itself there.")
        if not line.name and not (names and all(name in self.columns for name in names)):
            self.surfaces.append(line)
            return
        if line.name in self.rates:
            raise self._error(line, f"{line.name!r} is given twice: by this line, and by its rate.", "Keep one.")
        if names[0] in self.columns:
            self.measured.append(line)
        whole = line.left.steps[-1].token.text == "complex"
        for name in names if len(names) == 1 or whole else ():
            if name not in self.rates and self.given.setdefault(name, line) is not line:
                raise self._error(line, f"{name!r} is given twice.", "Keep one of the lines.")

    def model(self, units: Mapping[str, Node]) -> Model:
        resolver = self.resolver
        outputs, split = [], []
        for line in self.measured:
            outputs += (found := self._outputs(line))
            split += [found[0].response] if found[0].left is column(part_names(found[0].response)[0]) else []
        read = columns_in(*(output.left for output in outputs))
        observed = [name for name in self.rates if name in self.columns and self.columns[name] not in read]
        outputs[:0] = [Output(self.columns[n], column(self.columns[n]), resolver.values[n][0]) for n in observed]
        dynamics = [self._dynamics()] if self.rates else []
        surface = [self._surface(units, bool(outputs))] if self.surfaces else []
        outputs += [Output("distance", ZERO, each.value) for each in surface]
        self._check_use(outputs)
        stages: tuple[Stage, ...] = (*dynamics, *resolver.stages, *surface)
        named = {self.columns.get(name, name): value for name, value in resolver.values.items()}
        sizes, order = self._sizes(outputs), {name: k for k, name in enumerate(self.naming.columns)}
        # In the table's order, so that models of the same responses have the same readings.
        first = {o.response: order.get(o.left.name, order.get(o.response, -1)) for o in reversed(outputs)}
        outputs.sort(key=lambda output: first[output.response])
        system = System(outputs=tuple(outputs), stages=stages, named=named, complex_columns=tuple(split), sizes=sizes)
        right = system.linked(by_output([output.right for output in outputs]))
        if dynamics and dynamics[0].time not in columns_in(right):
            name, line = next(iter(self.rates.items()))
            raise self._error(line, "No response depends on a state.", f"Use {name!r} in one, or remove this line.")
        used = set(parameters_in(right))
        parameters = tuple(dict.fromkeys(t.text for t in self.tokens if t.text in used))
        check_parameter_count(len(parameters))
        left = by_output([output.left for output in outputs])
        return Model(text=self.text.strip(), left=left, right=right, parameters=parameters, system=system)

    def _outputs(self, line: TypedLine) -> list[Output]:
        resolver, names = self.resolver, [t for t in line.left.names(lagged=False) if not is_pi(t)]
        own = next((token for token in names if self.given.get(token.text) is line), None)
        if own is not None:
            value = resolver.named(own)
            if any(isinstance(stage, Root) and (stage.value,) == value and stage.observed for stage in resolver.stages):
                return [Output(self.columns[own.text], column(self.columns[own.text]), value[0])]
        left, right = resolver.data(line.left), value if own and line.name else resolver.value(line.right)
        label = self.columns[names[0].text] if len({t.text for t in names}) == 1 else self.text[slice(*line.span)]
        if len(right) > len(left):
            if not line.name:
                cause = "The right side is complex, so the left must be a column alone, or complex(re, im)."
                remedy = 'Move any function of it to the right. For relative errors, give weights="1/abs(Z)^2".'
                raise self._error(line, cause, remedy)
            left = tuple(map(column, part_names(label)))
        if len(left) > len(right):
            raise self._error(
                line, "The left side is complex, and the right is not.", "Write the imaginary unit as 1j."
            )
        return [Output(label, *sides) for sides in zip(left, right, strict=True)]

    def _dynamics(self) -> Dynamics:
        resolver, lines = self.resolver, list(self.rates.values())
        if len(lines) > MOST_STATES:
            cause = f"The model has {len(lines)} states; the limit is {MOST_STATES}."
            raise self._error(lines[-1], cause, "Lump some of them together.")
        time = lines[0].left.names()[0]
        if time.text not in self.columns:
            reason = "A rate is written dA/dt, where t is a column. For a second derivative, add a state."
            raise unknown_column(time.text, self.naming.columns, self.text, time, reason)
        if time.text in self.rates or time.text in self.given:
            raise self._error(
                lines[0], f"{time.text!r} is the time, and cannot have a line of its own.", "Remove that."
            )
        states = []
        for name, line in self.rates.items():
            if line.left.names()[0].text != time.text:
                raise self._error(line, f"All rates must be over one column, and the first is over {time.text!r}.", "")
            given = self.initials.get(name)
            rate = resolver.real(line.right, line.span, "A rate")
            initial = (
                resolver.real(given.right, given.span, "An initial value")
                if given
                else resolver.named(Token("name", f"{name}_0", line.span))[0]
            )
            if any(column.startswith(SUPPLIED) for column in columns_in(initial)):
                cause = f"The initial value of {name!r} depends on a state, or on something that must be solved for."
                raise self._error(given or line, cause, "Write it with parameters and columns.")
            if {stage.value for stage in resolver.stages}.intersection(walk([rate])):
                cause = f"The rate of {name!r} depends on something implicit or convolved."
                raise self._error(line, cause, "Solve for that by hand, or make it a state that relaxes quickly.")
            states.append(State(name, resolver.values[name][0], rate, initial))
        dynamics = Dynamics(self.columns[time.text], self._start(), tuple(states))
        if len(dynamics.variables) > _MOST_VARIABLES:
            cause = f"The rates have {len(dynamics.variables)} parameters and columns; the limit is {_MOST_VARIABLES}."
            raise self._error(lines[-1], cause, "Write some of them as numbers.")
        return dynamics

    def _start(self) -> float | None:
        start = None
        for line in self.initials.values():
            when = self.resolver.real(line.left, line.span, "A time")
            if when.op != "constant" or not math.isfinite(when.value):
                raise self._error(line, "The time of an initial value must be a number.", f"Write {line.subject}(0).")
            if start not in (None, when.value):
                cause = f"All initial values must hold at one time, and an earlier line gives {start:g}."
                raise self._error(line, cause, "Give this one at that time too, or leave it out to have it fitted.")
            start = when.value
        return start

    def _surface(self, units: Mapping[str, Node], has_responses: bool) -> Surface:
        line, resolver = self.surfaces[-1], self.resolver
        sides = [resolver.real(side, line.span, "A surface") for side in line[1:3]]
        equation = sides[1] if sides[0] is ZERO else sides[0] - sides[1]
        if has_responses or len(self.surfaces) > 1 or self.rates or resolver.stages:
            unknown = [t for t in line.left.names() if t.text not in self.columns and t.text not in self.given]
            hint = suggest(unknown[0].text, self.naming.columns, "columns") if unknown else ""
            cause = "With no response on its left, this line is a curve through points, which takes only definitions."
            raise self._error(line, cause, f"Put a column on the left, or remove the other equations. {hint}".strip())
        coordinates = tuple(name for name in columns_in(equation) if name in units or not units)
        for name in units.keys() - set(coordinates):
            raise FormulaError(f"{name!r} is not a coordinate.", suggest(name, columns_in(equation), "coordinates"))
        if not coordinates:
            raise self._error(line, "This line holds no column.", f"The columns are {listed(self.naming.columns)}.")
        moves = tuple(resolver.new_column() for _ in coordinates)
        return Surface(
            resolver.new_column(), equation, coordinates, tuple(units.get(n, ONE) for n in coordinates), moves
        )

    def _check_use(self, outputs: list[Output]) -> None:
        for name, line in self.given.items():
            if not (name in self.resolver.values or name in self.resolver.lagged or name in self.columns):
                cause = f"{name!r} is defined, but is not a column and no other line needs it."
                raise self._error(line, cause, f"Remove it. {suggest(name, self.naming.columns, 'columns')}")
        if not outputs:
            name, line = next(iter(self.rates.items()))
            remedy = f"Name a state after its column, or add a line such as y = {name}. "
            raise self._error(line, "No state is a column.", remedy + suggest(name, self.naming.columns, "columns"))
        if len(outputs) > MOST_OUTPUTS:
            raise FormulaError(f"The model has {len(outputs)} responses; the limit is {MOST_OUTPUTS}.", "Use fewer.")

    def _sizes(self, outputs: list[Output]) -> tuple[Output, ...]:
        if self.surfaces or not any(t.kind == "imaginary" for line in self.lines for t, _ in line.right.steps):
            return tuple(outputs)
        resolver = Resolver(self.text, self.given, tuple(self.rates), self.columns, self.naming.declared, True)
        lefts: dict[str, list[Node]] = {}
        for output in outputs:
            lefts.setdefault(output.response, []).append(output.left)
        explicit = list(lefts.items())[len(lefts) - len(self.measured) :]
        return tuple(
            Output(label, _modulus(parts), resolver.value(line.right)[0])
            for (label, parts), line in zip(explicit, self.measured, strict=True)
        )


def _modulus(parts: Iterable[Node]) -> Node:
    return apply("sqrt", sum((part * part for part in parts), ZERO))
