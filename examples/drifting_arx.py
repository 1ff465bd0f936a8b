"""Identify a system whose dynamics drift, one sample at a time.

The plant is y[t] = a1·y[t-1] + a2·y[t-2] + b·u[t-1] + noise. As it warms up, its damping falls and
its gain doubles. A fit that forgets follows it; one that remembers everything gives the average.
"""

import numpy as np

import piazzi as pz

MODEL = "y = a1*lag(y, 1) + a2*lag(y, 2) + b*lag(u, 1)"
STEPS = 20_000


def plant(step):
    warmth = step / STEPS
    return {"a1": 1.2 + 0.3 * warmth, "a2": -0.5 - 0.3 * warmth, "b": 0.5 + 0.5 * warmth}


def main():
    random = np.random.default_rng(0)
    fits = {"forgetting": pz.Online(MODEL, forget=0.995), "remembering": pz.Online(MODEL)}
    y1 = y2 = u1 = 0.0
    print(f"{'step':>6}  {'true a1, a2, b':<22}{'forget=0.995':<22}forget=1")
    for step in range(1, STEPS + 1):
        true, u = plant(step), random.choice([-1.0, 1.0])
        y = true["a1"] * y1 + true["a2"] * y2 + true["b"] * u1 + 0.05 * random.normal()
        for fit in fits.values():
            fit.update({"y": y, "u": u})
        y1, y2, u1 = y, y1, u
        if step % 4000 == 0:
            found = {label: fit.result().params for label, fit in fits.items()}
            cells = (" ".join(f"{value:6.3f}" for value in params.values()) for params in (true, *found.values()))
            print(f"{step:>6}", "  ".join(cells))
    print(f"\n{fits['forgetting'].result()}")
    return {label: max(abs(params[name] - true[name]) for name in true) for label, params in found.items()}


if __name__ == "__main__":
    main()
