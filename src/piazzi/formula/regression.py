"""Parse regression formulas such as `y ~ x*group + log(z)` into terms."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from piazzi.errors import FormulaError
from piazzi.formula.equation import data_graph
from piazzi.formula.graph import ZERO, Node, column, columns_in
from piazzi.formula.model import MOST_PARAMETERS, check_parameter_count
from piazzi.formula.names import find_column, unknown_column
from piazzi.formula.parser import PRECEDENCE, Parser
from piazzi.formula.tokens import Token

HIGHEST_DEGREE = 50
_ATOM = max(PRECEDENCE.values()) + 1


class Factor(NamedTuple):
    label: str
    node: Node
    forced: bool = False  # Written C(name): a category even if it holds numbers.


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


class _TermParser(Parser):
    def __init__(self, text: str, columns: tuple[str, ...], reserved: tuple[str, ...]) -> None:
        super().__init__(text)
        self.columns = columns
        self.offsets: list[tuple[Token, Node]] = []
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
        if name.text not in ("C", "I", "poly", "offset"):
            node = data_graph(self.expression(_ATOM), self.columns, self.text)
            return [(Factor(self.source(name), node),)]
        self.take()
        opening, first = self.take(), self.next
        node = column(self.column()) if name.text == "C" else data_graph(self.expression(), self.columns, self.text)
        if name.text == "poly":
            return self.powers(node, node.name if node.op == "column" else self.source(first), opening)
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
        return [(Factor(f"{base}^{k}" if k > 1 else label, node**k),) for k in range(1, int(float(degree.text)) + 1)]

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
    )
