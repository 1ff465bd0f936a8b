"""Parse expressions and equations. The text is never run as Python."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

from piazzi.errors import FormulaError
from piazzi.formula.comparisons import compared
from piazzi.formula.graph import Node, apply, constant
from piazzi.formula.hidden import HIDDEN
from piazzi.formula.lags import LONGEST_LAG, lagged
from piazzi.formula.names import likely_slip
from piazzi.formula.operators import FUNCTIONS
from piazzi.formula.tokens import Token, tokenize

DEEPEST_NESTING = 100

T = TypeVar("T")


class Step(NamedTuple):
    """A number or name (arity 0), or an operator or function that takes the last `arity` results."""

    token: Token
    arity: int


class Expression(NamedTuple):
    """An expression as it was typed, in postfix order."""

    steps: tuple[Step, ...]

    def names(self, lagged: bool = True) -> list[Token]:
        """Unless `lagged`, those inside a lag are left out."""
        return [t for t, arity in self.steps if arity == 0 and t.kind in ("name", "quoted") and (lagged or not t.lag)]

    def earlier(self, rows: int) -> Expression:
        """With every name read so many rows earlier."""
        return Expression(tuple(Step(token._replace(lag=token.lag + rows), arity) for token, arity in self.steps))

    def fold(self, leaf: Callable[[Token], T], combine: Callable[[Token, list[T]], T]) -> T:
        stack: list[T] = []
        for token, arity in self.steps:
            if arity:
                stack[-arity:] = [combine(token, stack[-arity:])]
            else:
                stack.append(leaf(token))
        return stack[0]

    def graph(self, resolve: Callable[[Token], Node], text: str = "") -> Node:
        """The expression's graph, where `resolve` says what each name stands for. An error points into `text`."""

        def leaf(token: Token) -> Node:
            if token.kind == "imaginary":
                raise _only_in_equations(f"{token.text}j")
            return constant(float(token.text)) if token.kind == "number" else lagged(resolve(token), token.lag)

        return self.fold(leaf, partial(combine, text=text))


PI = constant(math.pi)

# What is called like a function but is no operator of the graph, with its arguments.
FORMS = {
    "complex": "re, im", "real": "z", "imag": "z", "arg": "z", "conj": "z", "convolve": "irf, signal",
    "lag": "column, rows",
}  # fmt: skip
_ARGUMENTS = FORMS | {"where": "condition, if true, if false", "atan2": "y, x", "voigt": "x, sigma, gamma"}

_COMPARISONS = {"<": "lt", "<=": "le", ">": "lt", ">=": "le", "==": "eq", "!=": "ne"}
_MIRRORED = str.maketrans("<>", "><")
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}
PRECEDENCE = {"|": 1, "&": 2, **dict.fromkeys(_COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5, "^": 7}
SIGN_PRECEDENCE = 6  # -x^2 is -(x^2).
_OTHER_SPELLINGS = {
    "ln": "log", "lg": "log10", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2",
    "expit": "logistic", "sigmoid": "logistic", "plogis": "logistic", "ifelse": "where", "if": "where",
    "minimum": "min", "maximum": "max", "pmin": "min", "pmax": "max", "fabs": "abs", "sgn": "sign",
    "voigt_profile": "voigt", "gammaln": "lgamma", "loggamma": "lgamma",
}  # fmt: skip


def _only_in_equations(word: str) -> FormulaError:
    return FormulaError(f"{word} can stand only in the model's own equations.", "Write this without it.")


def combine(token: Token, args: list[Node], text: str = "") -> Node:
    """The graph of an operator or a function on real arguments. An error points into `text`."""
    word = token.text
    if token.kind == "name":
        if word == "lag":  # Its names have been read earlier already.
            if not args[0].has_data:
                remedy = "Check the spelling of the name in it, as in lag(u, 1)."
                raise FormulaError("lag is given no column of the data.", remedy, text, token.span if text else None)
            return args[0]
        if word in FORMS:
            raise _only_in_equations(word)
        while len(args) > FUNCTIONS[word].arity:  # min and max take any number.
            args[-2:] = [apply(word, *args[-2:])]
        return apply(word, *args)
    if token.kind == "comparison":
        if args[0].op != "column" or args[0].name.startswith(HIDDEN):
            cause = f"{args[0].name!r} is not a column" if args[0].op == "parameter" else "This is not a column"
            remedy = 'Check the spelling. Only the data holds text, as in site == "a".'
            raise FormulaError(f"{cause}, but is compared with text.", remedy, text, token.span if text else None)
        return compared(args[0], word)
    if len(args) == 1:
        return -args[0]
    if word in _COMPARISONS:
        return apply(_COMPARISONS[word], *(args[::-1] if word[0] == ">" else args))
    if word in "&|":
        truths = [apply("ne", a, 0) for a in args]
        return truths[0] * truths[1] if word == "&" else apply("ne", truths[0] + truths[1], 0)
    return apply(_ARITHMETIC[word], *args)


class Parser:
    """A precedence-climbing parser that reads one expression at a time from the text."""

    def __init__(self, text: str, tokens: list[Token] | None = None, after: int = 0) -> None:
        """It reads all of the text, or only these tokens of it, which end at the character `after`."""
        self.text = text
        self.tokens = tokenize(text) if tokens is None else [*tokens, Token("end", "", (after, after + 1))]
        self.position = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    def take(self) -> Token:
        token = self.next
        self.position += token.kind != "end"
        return token

    def accept(self, symbol: str) -> bool:
        found = self.next.kind == "symbol" and self.next.text == symbol
        self.position += found
        return found

    def error(self, token: Token, cause: str, remedy: str) -> FormulaError:
        return FormulaError(cause, remedy, self.text, token.span)

    def check_depth(self, depth: int) -> None:
        if depth > DEEPEST_NESTING:
            cause = f"The formula is nested more than {DEEPEST_NESTING} deep, which is the limit."
            raise self.error(self.next, cause, "Remove brackets, or simplify it.")

    def expression(self, weakest: int = 0) -> Expression:
        """Read on until an operator binds more weakly than `weakest`, or something else follows."""
        steps: list[Step] = []
        self._climb(steps, weakest, 0)
        return Expression(tuple(steps))

    def whole(self) -> Expression:
        """The expression that all the rest must be."""
        expression = self.expression()
        self.finish()
        return expression

    def finish(self) -> None:
        if self.next.kind != "end":
            raise self.unexpected()

    def close(self, opening: Token) -> None:
        if self.next.kind == "end":
            raise self.error(opening, "This bracket is never closed.", "Add the matching ')'.")
        if not self.accept(")"):
            raise self.unexpected()

    def unexpected(self) -> FormulaError:
        """The error for a token that cannot follow a complete value."""
        token = self.next
        if token.kind != "symbol" or token.text == "(":
            remedy = "Write products with *, as in 2*x, and put a name that holds spaces in `backticks`."
            return self.error(token, f"An operator is missing before {token.text!r}.", remedy)
        remedy = {
            ")": "It closes no bracket: remove it, or add the '('.",
            "=": "A line has one '='. Part lines with ';', and compare with '=='.",
            ",": "Write decimals with a point; commas only part the arguments of a function.",
        }.get(token.text, "Remove it, or put a column name that holds symbols in `backticks`.")
        return self.error(token, f"{token.text!r} is not expected here.", remedy)

    def _climb(self, steps: list[Step], weakest: int, depth: int) -> None:
        self.check_depth(depth)
        first = len(steps)
        self._operand(steps, depth)
        last: list[Step] = []  # The right side of a comparison.
        while self.next.kind == "symbol" and PRECEDENCE.get(self.next.text, -1) >= weakest:
            operator = self.take()
            chained = bool(last) and operator.text in _COMPARISONS
            if chained:  # a < x < b is (a < x) & (x < b).
                if len(steps) > 2 * len(self.tokens):
                    raise self.error(operator, "Too many comparisons are chained.", "Join them with &.")
                first = len(steps)
                steps.extend(last)
            start = len(steps)
            if operator.text == "^":
                self._climb(steps, SIGN_PRECEDENCE, depth + 1)
            else:
                self._climb(steps, PRECEDENCE[operator.text] + 1, depth)
            last = steps[start:] if operator.text in _COMPARISONS else []
            if "text" in (steps[start - 1].token.kind, steps[-1].token.kind):
                steps[first:] = self._with_text(steps[first:start], operator, steps[start:])
            else:
                steps.append(Step(operator, 2))
            if chained:
                steps.append(Step(operator._replace(text="&"), 2))
        if steps[-1].token.kind == "text" and weakest != PRECEDENCE["=="] + 1:
            raise self._stray_text(steps[-1].token)

    def _with_text(self, left: list[Step], operator: Token, right: list[Step]) -> list[Step]:
        """A comparison of a column with text is one step, which takes the column."""
        sign = operator.text
        if left[-1].token.kind == "text":
            left, right, sign = right, left, sign.translate(_MIRRORED)
        if sign not in _COMPARISONS or left[-1].token.kind == "text":
            raise self._stray_text(right[-1].token)
        span = (
            min(operator.span[0], left[0].token.span[0], right[0].token.span[0]),
            self.tokens[self.position - 1].span[1],
        )
        return [*left, Step(Token("comparison", f"{sign} {right[-1].token.text}", span), 1)]

    def _stray_text(self, token: Token) -> FormulaError:
        remedy = 'Write, for example, site == "a". Put a column name that holds spaces in `backticks`.'
        return self.error(token, "Text in quotes can only be compared with a column.", remedy)

    def _operand(self, steps: list[Step], depth: int) -> None:
        token = self.take()
        if token.kind == "name" and self.next[:2] == ("symbol", "("):
            self._call(steps, token, depth)
        elif token.kind in ("number", "imaginary", "name", "quoted", "text"):
            steps.append(Step(token, 0))
        elif token.text == "(":
            self._climb(steps, 0, depth + 1)
            self.close(token)
        elif token.text in ("+", "-"):
            self._climb(steps, SIGN_PRECEDENCE, depth + 1)
            if token.text == "-":
                steps.append(Step(token, 1))
        else:
            following = self.text[token.span[0] :].strip()[:1] if token.kind == "end" else token.text
            place = f"before {following!r}" if following else "at the end of the formula"
            raise self.error(token, f"A value is missing {place}.", "Add a number, a name or a bracket.")

    def _call(self, steps: list[Step], name: Token, depth: int) -> None:
        if name.text not in FUNCTIONS and name.text not in FORMS:
            raise self.error(name, f"There is no function {name.text!r}.", _function_remedy(name.text))
        opening, count, first = self.take(), 0, len(steps)
        while count == 0 or self.accept(","):
            last, head = len(steps), self.next
            self._climb(steps, 0, depth + 1)
            count += 1
        self.close(opening)
        arity = FUNCTIONS[name.text].arity if name.text in FUNCTIONS else FORMS[name.text].count(",") + 1
        if count < arity or (count > arity and name.text not in ("min", "max")):
            usage = _ARGUMENTS.get(name.text, ", ".join("xy"[:arity]))
            cause = f"{name.text} takes {arity} argument{'s' * (arity > 1)}, not {count}."
            raise self.error(name, cause, f"Write {name.text}({usage}).")
        if name.text == "lag":
            rows = float(head.text) if head.kind == "number" and len(steps) == last + 1 else math.nan
            if not (rows.is_integer() and rows + max(token.lag for token, _ in steps[first:]) <= LONGEST_LAG):
                cause = f"A lag must be a whole number of rows, from 0 to {LONGEST_LAG:,}."
                raise self.error(head, cause, "Write it in figures, as in lag(u, 2). It cannot be fitted.")
            steps[first:last] = Expression(tuple(steps[first:last])).earlier(int(rows)).steps
        steps.append(Step(name, count))


def _function_remedy(name: str) -> str:
    bare = name.rpartition(".")[2].lower()
    if name in ("spline", "poly"):
        return f"It can only be a term of a formula with ~, as in y ~ {name}(x, 3)."
    if bare in ("pow", "power"):
        return "Write powers with ^, as in x^2."
    if close := _OTHER_SPELLINGS.get(bare) or likely_slip(bare, [*FUNCTIONS, *FORMS]):
        return f"Did you mean {close}? For a product, write {name}*(...)."
    return f"For a product, write {name}*(...). The functions are: {' '.join(FUNCTIONS)}."


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    return Parser(text).whole()


@lru_cache(maxsize=256)
def parse_equation(text: str) -> tuple[Expression, Expression]:
    parser = Parser(text)
    left = parser.expression()
    if not parser.accept("="):
        raise parser.unexpected()
    right = parser.expression()
    while parser.accept(";"):
        pass
    parser.finish()
    return left, right
