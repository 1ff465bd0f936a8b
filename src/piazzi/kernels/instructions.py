"""The form of a tape.

A tape is an int64 array with a header row and then a row per instruction:
(opcode, target, a, b, c, and a mask for each of a, b and c). Operands are offsets into one block of
working memory. A value that is the same in every row fills a single set of lanes, and its mask of 0
keeps the interpreter reading those. Instructions come in three runs, so that each is repeated only
as often as it must be: uniform (once per parameter vector), data only, and mixed. After them come the
tables of `interp`, a row for each knot: (0, the table's length, x, y).
"""

from piazzi.kernels.simd import WIDTH

BLOCK = 256  # Rows at a time: a model's registers then stay in the first-level cache.
PITCH = BLOCK + WIDTH  # Registers are padded so that they do not share cache sets.

# Header fields: where each run of instructions ends, and the number of outputs.
UNIFORM_END, DATA_END, MIXED_END, OUTPUTS = range(4)

OPCODES = (
    "constant", "parameter", "column", "copy", "add", "sub", "mul", "div", "mulz", "divz", "neg", "abs", "sqrt",
    "sign", "min", "max", "lt", "le", "eq", "ne", "where", "sum_error", "product_error", "exp", "expm1", "tanh",
    "log", "log1p", "atan", "sin", "cos", "tan", "asin", "acos", "atan2", "sinh", "cosh", "erf", "erfc", "log10",
    "log2", "pow", "lgamma",
)  # fmt: skip
(
    CONSTANT, PARAMETER, COLUMN, COPY, ADD, SUB, MUL, DIV, MULZ, DIVZ, NEG, ABS, SQRT, SIGN, MIN, MAX,
    LT, LE, EQ, NE, WHERE, SUM_ERROR, PRODUCT_ERROR, EXP, EXPM1, TANH, LOG, LOG1P, ATAN, SIN, COS,
    TAN, ASIN, ACOS, ATAN2, SINH, COSH, ERF, ERFC, LOG10, LOG2, POW, LGAMMA,
) = range(len(OPCODES))  # fmt: skip
