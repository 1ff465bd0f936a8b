"""Turn the names of a model's lines into graphs: definitions are put in place, and what must be solved for is noted."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from piazzi.errors import FormulaError
from piazzi.formula.graph import ONE, ZERO, Node, apply, column, constant, parameter, substitute, walk
from piazzi.formula.hidden import supplied_column
from piazzi.formula.inverse import solve_for
from piazzi.formula.lags import lagged
from piazzi.formula.names import is_pi, listed
from piazzi.formula.parser import DEEPEST_NESTING, FORMS, PI, Expression, combine
from piazzi.formula.system import Convolution, Root
from piazzi.formula.systems.complex import RULES, Value, paired
from piazzi.formula.systems.lines import TypedLine
from piazzi.formula.tokens import Token


class Resolver:
    """`lines` has the line that gives each definition and response; `columns` the column of each name of data."""

    def __init__(
        self, text: str, lines: Mapping[str, TypedLine], states: tuple[str, ...], columns: Mapping[str, str],
        declared: tuple[str, ...], magnitudes: bool = False,
    ) -> None:  # fmt: skip
        """With `magnitudes`, the imaginary unit is taken as 1."""
        self.text, self.lines, self.columns, self.declared = text, lines, columns, declared
        self.magnitudes, self.count, self.states = magnitudes, 0, states
        self.lagged: dict[str, dict[int, Value]] = {}  # Each definition that a lag reads, by the rows of the lag.
        self._lagging: list[str] = []
        self.values: dict[str, Value] = {name: (self.new_column(),) for name in states}
        self.stages: list[Root | Convolution] = []
        self._open: dict[str, Node | None] = {}  # The names being resolved, each with its unknown if it has met itself.

    def new_column(self) -> Node:
        self.count += 1
        return supplied_column(self.count - 1)

    def value(self, expression: Expression) -> Value:
        return expression.fold(lambda token: self._leaf(token, self.named), self._combined)

    def data(self, expression: Expression) -> Value:
        """Of a left side, where a column is the data even if the model has a value for it."""
        return expression.fold(lambda t: self._leaf(t, lambda name: (column(self.columns[name.text]),)), self._combined)

    def _earlier(self, token: Token) -> Value:
        """A name inside a lag. A column is the data there, even if the model has a value for it."""
        name = token.text
        if name in self.states or name in self._lagging:
            what = "a state" if name in self.states else "a definition that needs its own past"
            remedy = "Only the data has earlier rows: take the lag of a column, or of an expression of columns."
            raise FormulaError(f"lag cannot take {name!r}, which is {what}.", remedy, self.text, token.span)
        if name in self.columns:
            return (lagged(column(self.columns[name]), token.lag),)
        if name not in self.lines:
            return self.named(token)
        known = self.lagged.setdefault(name, {})
        if token.lag not in known:
            self._check_depth(self.lines[name])
            self._lagging.append(name)
            known[token.lag] = self.value(self.lines[name].right.earlier(token.lag))
            self._lagging.pop()
        return known[token.lag]

    def real(self, expression: Expression, span: tuple[int, int], subject: str) -> Node:
        if len(value := self.value(expression)) > 1:
            raise FormulaError(f"{subject} cannot be complex.", "Take its real(), imag() or abs().", self.text, span)
        return value[0]

    def named(self, token: Token) -> Value:
        name = token.text
        if name in self._open:
            return (self._unknown(token),)
        if name not in self.values and name in self.lines:
            self._resolve(name, self.lines[name])
        if name in self.values:
            return self.values[name]
        if name in self.columns:
            return (column(self.columns[name]),)
        return (PI if is_pi(token) and name not in self.declared else parameter(name),)

    def _leaf(self, token: Token, named: Callable[[Token], Value]) -> Value:
        if token.kind == "imaginary":
            return (constant(float(token.text)),) if self.magnitudes else (ZERO, constant(float(token.text)))
        if token.kind == "number":
            return (constant(float(token.text)),)
        return self._earlier(token) if token.lag else named(token)

    def _combined(self, token: Token, args: list[Value]) -> Value:
        word, real = token.text, all(len(arg) == 1 for arg in args)
        if word == "lag" and not real:
            return args[0]
        if word == "convolve" and real:
            sides = args[0][0], args[1][0]
            if all(stage[1:] != sides for stage in self.stages):
                self.stages.append(Convolution(self.new_column(), *sides))
            return (next(stage.value for stage in self.stages if stage[1:] == sides),)
        if self.magnitudes and word in FORMS and word in RULES:
            return (ONE if word == "arg" else sum((arg[0] for arg in args), ZERO),)
        if real and not (word in FORMS and word in RULES):
            return (combine(token, [arg[0] for arg in args], self.text),)
        if word not in RULES or (word == "where" and len(args[0]) > 1):
            remedy = "Take its real(), imag() or abs() first."
            raise FormulaError(f"{word} cannot take a complex value.", remedy, self.text, token.span)
        return RULES[word](*map(paired, args))

    def _unknown(self, token: Token) -> Node:
        """A name has met itself. That makes it implicit, if it is a response or its own line holds it."""
        name, chain = token.text, list(self._open)
        if name not in self.columns and name != chain[-1]:
            raise self._circular(chain[chain.index(name) :], token.span)
        unknown = self._open[name] = self._open[name] or self.new_column()
        return unknown

    def _circular(self, names: list[str], span: tuple[int, int]) -> FormulaError:
        remedy = "Put one into the other's line: a name that stands on both sides of its own line is solved for."
        return FormulaError(f"{listed(names)} are defined in terms of each other.", remedy, self.text, span)

    def _check_depth(self, line: TypedLine) -> None:
        if len(self._open) + len(self._lagging) >= DEEPEST_NESTING:
            cause = f"Definitions are nested more than {DEEPEST_NESTING} deep, which is the limit."
            raise FormulaError(cause, "Put some of them in place.", self.text, line.span)

    def _resolve(self, name: str, line: TypedLine) -> None:
        self._check_depth(line)
        self._open[name], before = None, len(self.stages)
        right = self.value(line.right)
        unknown = self._open.pop(name)
        if unknown is None:
            self.values[name] = right if line.name else (self._inverted(name, line, right),)
            return
        if len(right) > 1 or (len(self.stages) > before and any(unknown in _read_by(s) for s in self.stages[before:])):
            if len(right) == 1:
                raise self._circular([name, *(s.name for s in self.stages[before:] if isinstance(s, Root))], line.span)
            raise FormulaError(f"{name!r} is both implicit and complex.", "Solve for it by hand.", self.text, line.span)
        self.values[name] = (unknown,)
        left = substitute(self.data(line.left)[0], {column(self.columns[name]): unknown}) if not line.name else unknown
        if (equation := left - right[0]) is ZERO:
            raise FormulaError(f"This line holds for any {name!r}.", "Correct it.", self.text, line.span)
        self.stages.append(Root(self.columns.get(name, name), unknown, equation, name in self.columns))

    def _inverted(self, name: str, line: TypedLine, right: Value) -> Node:
        """The model's value of a response that stands in a function, as in log(y) = ..."""
        left, own = self.data(line.left), column(self.columns[name])
        if len(left) > 1:
            return right[left.index(own)] if own in left and len(right) > 1 else constant(float("nan"))
        found = solve_for(left[0], own, right[0], True)
        return apply("log", -1) if found is None else found


def _read_by(stage: Root | Convolution) -> list[Node]:
    return walk([stage.equation] if isinstance(stage, Root) else [stage.kernel, stage.signal])
