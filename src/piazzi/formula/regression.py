"""Parse regression formulas such as `y ~ x*group + log(z)` into terms."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.equation import data_graph
from piazzi.formula.graph import ZERO, Node, column, columns_in
from piazzi.formula.model import MOST_PARAMETERS, check_parameter_count
from piazzi.formula.names import find_column, unknown_column
from piazzi.formula.parser import PRECEDENCE, Parser
from piazzi.formula.splines import MOST_SPLINE_PARAMETERS, Knots, Spline
from piazzi.formula.tokens import Token, quote

HIGHEST_DEGREE = 50
_ATOM = max(PRECEDENCE.values()) + 1


class Factor(NamedTuple):
    label: str
    node: Node
    forced: bool = False  # Written C(name): a category even if it holds numbers.
    spline: Spline | None = None  # Of the node.


Term = tuple[Factor, ...]  # The empty term is the intercept.


@dataclass(frozen=True, eq=False)
class Regression:
    """A formula whose parameters are not known until its categories have been seen."""

    text: str
    left: Node
    terms: tuple[Term, ...]
    offset: Node
    columns: tuple[str, ...]
    plain: frozenset[str]  # Columns that stand only on their own, and so may hold text.
    forced: frozenset[str]
    references: Mapping[str, str]  # The level that C() names for a column, as it was written.
    powers: Mapping[Factor, tuple[str, int]]  # Each factor of a poly, with its base and its degree.

    @cached_property
    def bare(self) -> frozenset[str]:
        """The plain columns that stand somewhere without C()."""
        return self.plain.intersection(f.label for term in self.terms for f in term if not f.forced)

    @cached_property
    def unplaced(self) -> tuple[Factor, ...]:
        """The splines whose knots the data must place."""
        return tuple(dict.fromkeys(f for term in self.terms for f in term if f.spline and not f.spline.knots))


class _TermParser(Parser):
    def __init__(self, text: str, columns: tuple[str, ...], reserved: tuple[str, ...]) -> None:
        super().__init__(text)
        self.columns = columns
        self.offsets: list[tuple[Token, Node]] = []
        self.references: dict[str, str] = {}
        self.degrees: dict[Factor, tuple[str, int]] = {}
        self.left = data_graph(self.expression(), columns, text)
        if not columns_in(self.left):
            raise self.error(self.tokens[0], "The left side holds no column.", "Put the response there.")
        if not self.accept("~"):
            raise self.unexpected()
        self.rest = [name for name in columns if name not in (*columns_in(self.left), *reserved)]

    def sum(self, depth: int, terms: list[Term]) -> list[Term]:
        self.check_depth(depth)
        kept = {frozenset(term): term for term in terms}
        adding = not self.accept("-")
        while True:
            part: list[Term]
            offsets = len(self.offsets)
            if self.next[:2] == ("number", "0"):
                self.take()
                adding, part = not adding, [()]
            else:
                part = self.product(depth)
            if not adding:
                self.refuse_offsets(offsets)
            for term in part:
                if adding:
                    kept.setdefault(frozenset(term), term)
                else:
                    kept.pop(frozenset(term), None)
            check_parameter_count(len(kept) or 1)
            if self.next.kind != "symbol" or self.next.text not in "+-":
                return list(kept.values())
            adding = (self.take().text == "+") != self.accept("-")

    def product(self, depth: int) -> list[Term]:
        offsets, terms = len(self.offsets), self.interaction(depth)
        while self.accept("*"):
            others = self.interaction(depth)
            self.refuse_offsets(offsets)
            terms = terms + others + self.cross(terms, others)
        return terms

    def interaction(self, depth: int) -> list[Term]:
        offsets, terms = len(self.offsets), self.atom(depth)
        while self.accept(":"):
            terms = self.cross(terms, self.atom(depth))
            self.refuse_offsets(offsets)
        return terms

    def refuse_offsets(self, allowed: int) -> None:
        if len(self.offsets) > allowed:
            remedy = "Put any sign or factor inside it, as in + offset(-2*z)."
            raise self.error(self.offsets[allowed][0], "An offset can only be added.", remedy)

    def cross(self, terms: list[Term], others: list[Term]) -> list[Term]:
        if len(terms) * len(others) > MOST_PARAMETERS:
            check_parameter_count(len(terms) * len(others))
        return [tuple(dict.fromkeys(a + b)) for a in terms for b in others]

    def atom(self, depth: int) -> list[Term]:
        token = self.next
        if self.accept("("):
            terms = self.sum(depth + 1, [])
            self.close(token)
        elif self.accept("."):
            terms = [(Factor(name, column(name)),) for name in self.rest]
        elif token.kind == "number":
            if self.take().text != "1":
                raise self.error(token, "A number cannot be a term.", "Put arithmetic inside I(...), as in I(2*x).")
            terms = [()]
        elif token.kind == "name" and self.tokens[self.position + 1][:2] == ("symbol", "("):
            terms = self.call()
        elif token.kind in ("name", "quoted"):
            name = self.column()
            terms = [(Factor(name, column(name)),)]
        else:
            raise self.error(token, "A term is missing here.", "Add a column's name, or 1 for the intercept.")
        if self.next[:2] == ("symbol", "^"):
            remedy = "Write I(x^2) or poly(x, 2) for a power, and a*b for an interaction."
            raise self.error(self.next, "After ~, a ^ must stand inside a function.", remedy)
        if self.next[:2] == ("symbol", "|"):
            remedy = "Add the group as a category, as in y ~ x + g, or fit the groups with `by`."
            raise self.error(self.next, "Random effects cannot be fitted.", remedy)
        if self.next[:2] == ("symbol", "/"):
            remedy = "Write I(a/b) for a ratio, and a + a:b for b nested in a."
            raise self.error(self.next, "After ~, a / must stand inside a function.", remedy)
        return terms

    def column(self) -> str:
        token = self.take()
        try:
            return find_column(token.text, self.columns)
        except FormulaError:
            reason = "After ~ every name is data; to name the parameters, write an equation such as y = a + b*x."
            raise unknown_column(token.text, self.columns, self.text, token, reason) from None

    def call(self) -> list[Term]:
        name = self.next
        if name.text in ("factor", "as.factor"):
            inner = self.tokens[min(self.position + 2, len(self.tokens) - 1)].text
            raise self.error(name, f"There is no function {name.text!r}.", f"Write C({inner}) for a category.")
        if name.text in ("ns", "bs", "cr", "rcs", "s"):
            remedy = "Write spline(x, 6) for a natural cubic spline with 6 parameters."
            raise self.error(name, f"There is no function {name.text!r}.", remedy)
        if name.text == "relevel":
            raise self.error(name, "There is no function 'relevel'.", 'Write C(g, reference="b").')
        if name.text not in ("C", "I", "poly", "spline", "offset"):
            node = data_graph(self.expression(_ATOM), self.columns, self.text)
            return [(Factor(self.source(name), node),)]
        self.take()
        opening, first = self.take(), self.next
        node = column(self.column()) if name.text == "C" else data_graph(self.expression(), self.columns, self.text)
        if name.text in ("poly", "spline"):
            expand = self.powers if name.text == "poly" else self.spline
            return expand(node, node.name if node.op == "column" else self.source(first), opening)
        if name.text == "C" and self.accept(","):
            self.reference(node.name)
        self.close(opening)
        if name.text == "offset":
            self.offsets.append((name, node))
            return []
        return [(Factor(f"C({node.name})" if name.text == "C" else self.source(name), node, name.text == "C"),)]

    def powers(self, node: Node, label: str, opening: Token) -> list[Term]:
        degree = self.take() if self.accept(",") else self.next
        if not (degree.kind == "number" and float(degree.text) in range(1, HIGHEST_DEGREE + 1)):
            cause = f"poly needs a whole degree from 1 to {HIGHEST_DEGREE}."
            raise self.error(degree, cause, "Write, for example, poly(x, 3).")
        self.close(opening)
        base = f"({label})" if node.op in ("add", "sub", "mul", "div", "neg", "pow") else label
        factors = [Factor(f"{base}^{k}" if k > 1 else label, node**k) for k in range(1, int(float(degree.text)) + 1)]
        self.degrees |= {factor: (label, k) for k, factor in enumerate(factors, 1)}
        return [(factor,) for factor in factors]

    def spline(self, node: Node, label: str, opening: Token) -> list[Term]:
        if not node.has_data:
            raise self.error(opening, "spline is given no column of the data.", "Write, for example, spline(x, 6).")
        comma, knots = self.accept(","), Knots()
        if comma and self.keyword("knots"):
            size = len(knots := self.knots()) - 1
        else:
            self.keyword("df")
            count = self.take()
            if not (comma and count.kind == "number" and float(count.text) in range(1, MOST_SPLINE_PARAMETERS + 1)):
                cause = f"spline needs a whole number of parameters, from 1 to {MOST_SPLINE_PARAMETERS}."
                raise self.error(count, cause, "Write spline(x, 6), or list the knots: spline(x, knots=(0, 2, 5, 10)).")
            size = int(float(count.text))
        self.close(opening)
        return [(Factor(f"spline({label}, {size})", node, spline=Spline(size, knots)),)]

    def knots(self) -> Knots:
        opening, found = self.next, list[float]()
        remedy = "List them in rising order, with both ends: spline(x, knots=(0, 2, 5, 10))."
        listed = self.accept("(")
        while listed and (not found or self.accept(",")):
            first, node = self.next, data_graph(self.expression(), self.columns, self.text)
            if node.op != "constant" or not abs(node.value) < 1e300:
                raise self.error(first, "A knot must be a finite number.", remedy)
            found.append(node.value)
        if not (2 <= len(found) <= MOST_SPLINE_PARAMETERS + 1 and all(a < b for a, b in itertools.pairwise(found))):
            raise self.error(opening, f"spline needs 2 to {MOST_SPLINE_PARAMETERS + 1} knots that rise.", remedy)
        self.close(opening)
        return tuple(found)

    def reference(self, name: str) -> None:
        remedy = f'Write, for example, C({quote(name)}, reference="b") or C({quote(name)}, reference=2).'
        if not self.keyword("reference"):
            raise self.error(self.next, "C takes a column, and then only `reference`.", remedy)
        sign, token = "-" * self.accept("-"), self.take()
        is_word = token.kind == "text" or (token.kind == "name" and token.text.lower() in ("true", "false"))
        if not (token.kind == "number" or (is_word and not sign)):
            raise self.error(token, "The reference must be text in quotes, a number, True or False.", remedy)
        level = json.loads(token.text) if token.kind == "text" else sign + token.text
        if self.references.setdefault(name, level) != level:
            raise self.error(token, f"{name!r} is given two references.", "Give one: it holds in every term.")

    def keyword(self, word: str) -> bool:
        """Pass over `word=`, if that comes next."""
        found = self.next[:2] == ("name", word) and self.tokens[self.position + 1][:2] == ("symbol", "=")
        self.position += 2 * found
        return found

    def source(self, first: Token) -> str:
        return self.text[first.span[0] : self.tokens[self.position - 1].span[1]]


@lru_cache(maxsize=256)
def parse_regression(text: str, columns: tuple[str, ...], reserved: tuple[str, ...] = ()) -> Regression:
    """`reserved` names columns, such as the weights, that a dot leaves out."""
    parser = _TermParser(text, columns, reserved)
    terms = sorted(parser.sum(0, [()]), key=len)
    parser.finish()
    offset = sum((node for _, node in parser.offsets), ZERO)
    factors = [factor for term in terms for factor in term]
    if any(len(term) == 1 and term[0].node is parser.left for term in terms):
        raise FormulaError("The response stands on both sides of the ~.", "Remove it from the right.")
    alone = {f.node.name for f in factors if f.node.op == "column" and (f.forced or f.label == f.node.name)}
    computed = [f.node for f in factors if not (f.forced or f.label == f.node.name)]
    return Regression(
        text=text.strip(),
        left=parser.left,
        terms=tuple(terms),
        offset=offset,
        columns=columns_in(parser.left, *(factor.node for factor in factors), offset),
        plain=frozenset(alone.difference(columns_in(parser.left, offset, *computed))),
        forced=frozenset(factor.node.name for factor in factors if factor.forced),
        references=parser.references,
        powers=parser.degrees,
    )
