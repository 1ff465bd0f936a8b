"""A formula as a program for `kernels.assembler`, and the estimates back out of it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import lru_cache

from piazzi.choice.symbolic.expressions import BRACKETS, Power, Product, Sum, make_factor, make_term
from piazzi.formula.graph import column, parameter
from piazzi.kernels import instructions as t
from piazzi.kernels.assembler import Program, program_of
from piazzi.kernels.compile import Floats


@lru_cache(maxsize=64)
def _power(exponent: float | None) -> Program:
    """To follow the base, and the parameter if the exponent is None."""
    inputs = [column("base")] if exponent else [column("base"), parameter("exponent")]
    return program_of(inputs[0] ** (exponent or inputs[1]), inputs)


def _by_logarithm(term: Product) -> bool:
    """c·exp(k·x) and c·x^k have a curved valley in c and k, which is straight in log c."""
    return term.constants > 1 and any(f.free or f.function == "exp" for f in term.factors)


def encode(formula: Sum, program: Program, outermost: bool = True) -> Program:
    """Append the formula's rows."""
    first = len(program)
    for term in formula:
        start = len(program)
        for factor in term.factors:
            before = len(program)
            if factor.variable:
                program += t.COLUMN, factor.variable.number, 0
            else:
                encode(factor.argument, program, False)
                if factor.function != BRACKETS:
                    program += t.OPCODES.index(factor.function), 1, 1
            if factor.free:
                program += t.PARAMETER, factor.exponent, 0, *_power(None)
            elif factor.exponent != 1:
                program += _power(factor.exponent)
            if before > start:
                program += t.MUL, (len(program) - before) // 3 + 1, 1
        before = len(program)
        if term.free and not outermost and _by_logarithm(term):
            program += t.PARAMETER, math.log(abs(term.coefficient)), 0, t.EXP, 1, 1
            program += (t.NEG, 1, 1) if term.coefficient < 0 else ()
        elif term.free or term.coefficient != 1 or not term.factors:
            program += t.PARAMETER if term.free else t.CONSTANT, term.coefficient, outermost
        if start < before < len(program):
            program += t.MUL, (len(program) - before) // 3 + 1, 1
        if start > first:
            program += t.ADD, (len(program) - start) // 3 + 1, 1
    return program


def decode(formula: Sum, program: Floats) -> Sum:
    """The formula with the estimates that its program holds."""
    return _filled(formula, iter(program[program[:, 0] == t.PARAMETER, 1].tolist()), True)


def _filled(formula: Sum, values: Iterator[float], outermost: bool) -> Sum:
    terms = []
    for term in formula:
        factors = tuple([_filled_factor(factor, values) if factor.constants else factor for factor in term.factors])
        coefficient = next(values) if term.free else term.coefficient
        if term.free and not outermost and _by_logarithm(term):
            coefficient = math.copysign(math.exp(coefficient), term.coefficient)
        terms.append(make_term(coefficient, term.free, factors))
    return tuple(terms)


def _filled_factor(factor: Power, values: Iterator[float]) -> Power:
    argument = _filled(factor.argument, values, False)
    exponent = next(values) if factor.free else factor.exponent
    return make_factor(factor.function, argument, factor.variable, exponent, factor.free)
