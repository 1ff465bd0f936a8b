"""Piazzi shares Numba with the rest of the program."""

import numba
import numpy as np
import pytest

import piazzi as pz


def test_code_that_is_compiled_after_a_fit_keeps_numbas_own_rules(capsys):
    pz.fit("y = a*exp(-k*x)", {"x": [0, 1, 2, 3], "y": [8, 4, 2, 1.1]})
    capsys.readouterr()
    generated = {"exp": np.exp}  # As SymPy's lambdify makes a function: in no module, and from no file.
    exec("def decay(x, a): return a * exp(-x) + max(a, 0.0)", generated)
    assert numba.njit(generated["decay"])(np.zeros(2), 2.0).tolist() == [4, 4]  # It allocates, which ours cannot.
    with pytest.raises(ZeroDivisionError):
        numba.njit(lambda u, v: u / v)(1.0, 0.0)
    assert numba.vectorize(["float64(float64)"])(lambda u: u + 1)(np.ones(2)).tolist() == [2, 2]
    assert capsys.readouterr() == ("", "")


def test_with_the_compiler_turned_off(python, examples):
    code = "import piazzi as pz\ntry: pz.polyfit([1, 2], [1, 2], 1)\nexcept pz.PiazziError as error: print(error)"
    assert b"NUMBA_DISABLE_JIT is set" in python("-c", code, NUMBA_DISABLE_JIT="1").stdout
    done = python("-m", "piazzi", "fit", examples / "four_points.csv", "y ~ x", status=2, NUMBA_DISABLE_JIT="1")
    assert done.stderr.startswith(b"piazzi: NUMBA_DISABLE_JIT is set")
