# ruff: noqa: E501  # The systems are a table, with a line each.
"""Generate systems in random units, and report how many the search solves with no start.

    uv run python benchmarks/fresh_systems.py [repeats] [first seed] [name ...]

A fit succeeds if its RSS is within 1e-5 of that of a fit from the true values, or below it.
"""

import sys
import time
from typing import NamedTuple

import numpy as np

import piazzi as pz


class Family(NamedTuple):
    """`truth` and `design` are Python, in the random units T, X and Y. Each true value is then varied by `wobble`."""

    model: str
    responses: str
    truth: str
    design: str
    noise: float = 0.02
    wobble: float = 0.25
    positive: bool = True


def grid(end, count):
    return f"t=linspace(0, {end}*T, {count})"


def sweep(low, high):
    return f"f=geomspace({low}/T, {high}/T, 60)"


W = "w = 2*pi*f; complex(re, im) = "
FAMILIES = {
    "consecutive": Family("dA/dt = -k1*A; dB/dt = k1*A - k2*B; B(0) = 0", "A B", "k1=1/T, k2=.3/T, A_0=X", grid(10, 20)),
    "reversible": Family("r = kf*A*B - kr*C; dA/dt = -r; dB/dt = -r; dC/dt = r; C(0) = 0", "A C", "kf=1/T/X, kr=.2/T, A_0=X, B_0=1.8*X", grid(5, 30), 0.005),
    "autocatalysis": Family("dA/dt = -k1*A - k2*A*B; dB/dt = k1*A + k2*A*B; B(0) = 0", "B", "k1=.02/T, k2=1/T/X, A_0=X", grid(12, 30)),
    "enzyme": Family("dS/dt = -Vm*S/(Km + S + P/Ki); dP/dt = Vm*S/(Km + S + P/Ki); P(0) = 0; S(0) = S0", "P", "Vm=X/T, Km=2*X, Ki=1", "t=tile(linspace(0, 25*T, 15), 3), S0=repeat([X, 4*X, 10*X], 15)", 0.005),
    "monod": Family("mu = mumax*S/(Ks + S); dN/dt = mu*N - kd*N; dS/dt = -mu*N/yld", "N S", "mumax=.6/T, Ks=3*X, kd=.03/T, yld=.5*Y/X, N_0=.1*Y, S_0=10*X", grid(20, 25), 0.01),
    "two compartments": Family("dc/dt = -(k10 + k12)*c + k21*p; dp/dt = k12*c - k21*p; c(0) = dose; p(0) = 0; conc = c/V", "conc", "k10=.3/T, k12=.8/T, k21=.25/T, V=10*Y", "t=geomspace(.1*T, 30*T, 18), dose=full(18, 100*X)", 0.003),
    "lag time": Family("a = where(t > tlag, ka, 0); dg/dt = -a*g; dC/dt = a*g - ke*C; C(0) = 0", "C", "tlag=1.1*T, ka=1.2/T, ke=.15/T, g_0=10*X", grid(16, 40), 0.01),
    "infusion": Family("dC/dt = rate/V - Vm*C/(Km + C); C(0) = 0", "C", "V=2*Y, Vm=X/Y/T, Km=2*X/Y", "t=linspace(0, 30*T, 61), rate=where(arange(61) % 30 < 10, 3*X/T, 0)", 0.01),
    "effect": Family("C = 10*exp(-ke*t); dR/dt = kin*(1 - C/(IC50 + C)) - kout*R; R(0) = kin/kout", "R", "ke=.3/T, kin=5*X/T, kout=.5/T, IC50=2", grid(30, 40), 0.01),
    "SEIR": Family("dS/dt = -beta*S*I/10000; dE/dt = beta*S*I/10000 - s*E; dI/dt = s*E - g*I; S(0) = 10000; E(0) = 0; cases = s*E", "cases I", "beta=.8/T, s=.3/T, g=.2/T, I_0=10", grid(70, 50)),
    "predators": Family("dH/dt = r*H*(1 - H/K) - a*H*P; dP/dt = e*H*P - m*P", "H P", "r=1/T, K=20*X, a=.5/T/Y, e=.3/T/X, m=.7/T, H_0=5*X, P_0=Y", grid(30, 60)),
    "competition": Family("dA/dt = r1*A*(1 - (A + a*B)/K1); dB/dt = r2*B*(1 - (B + b*A)/K2)", "A B", "r1=1/T, r2=.7/T, K1=10*X, K2=8*X, a=.5, b=.4, A_0=.2*X, B_0=.3*X", grid(25, 40), 0.01),
    "van der Pol": Family("dx/dt = v; dv/dt = mu*(1 - (x/a)^2)*v - w^2*x", "x", "mu=1.5/T, a=X, w=1/T, x_0=.5*X, v_0=.3*X/T", grid(30, 200), positive=False),
    "Duffing": Family("dx/dt = v; dv/dt = -c*v - k*x - b*x^3", "x", "c=.1/T, k=4/T**2, b=2/T**2/X**2, x_0=2*X, v_0=X/T", grid(25, 250), positive=False),
    "Brusselator": Family("du/dt = r*(a - (b + 1)*u + u^2*v); dv/dt = r*(b*u - u^2*v)", "u v", "r=1/T, a=1, b=3, u_0=1.2, v_0=2.5", grid(25, 120), wobble=0.1),
    "forced": Family("dx/dt = v; dv/dt = g*u - 2*z*w*v - w^2*x; x(0) = 0; v(0) = 0", "x", "g=X/Y/T**2, z=.15, w=2/T", "t=linspace(0, 30*T, 300), u=Y*sign(sin(arange(300)**1.2/30))"),
    "drag": Family("dh/dt = v; dv/dt = -g - c*v*abs(v)", "h", "g=9.8*X/T**2, c=.02/X, h_0=100*X, v_0=20*X/T", grid(8, 50), 0.002, positive=False),
    "tanks": Family("dh1/dt = -a*sqrt(h1); dh2/dt = a*sqrt(h1) - b*sqrt(h2)", "h1 h2", "a=.5*X**.5/T, b=.3*X**.5/T, h1_0=4*X, h2_0=X", grid(12, 40), 0.01),
    "cooling": Family("dK/dt = -h*(K - Ta) - e*(K^4 - Ta^4)", "K", "h=.05/T, e=2e-10/T, Ta=295, K_0=1100", grid(60, 60), 0.001, 0.1),
    "fast equilibrium": Family("b = k1*E*S - k2*C; dS/dt = -b; dE/dt = -b + k3*C; dC/dt = b - k3*C; dP/dt = k3*C; C(0) = 0; P(0) = 0", "S C P", "k1=1e3/T/X, k2=300/T, k3=.1/T, S_0=X, E_0=.2*X", "t=r_[0, geomspace(1e-4*T, 300*T, 40)]", 0.01),
    "virus": Family("dU/dt = -b*U*V; dI/dt = b*U*V - d*I; dV/dt = p*I - c*V; U(0) = 4e8; I(0) = 0; y = log10(V); c = 5/{T}", "y", "b=3e-5/T, d=3/T, p=.01/T, V_0=.1", grid(8, 25), 0.02, 0.15),
    "gene": Family("dm/dt = a/(1 + (p/K)^n) - g*m; dp/dt = b*m - d*p; m(0) = 0; p(0) = 0", "m p", "a=X/T, K=Y, n=3, g=.5/T, b=Y/X/T, d=.3/T", grid(25, 50), 0.01),
    "five steps": Family("dA/dt = -k1*A; dB/dt = k1*A - k2*B - k5*B; dC/dt = k2*B - k3*C + k4*D; dD/dt = k3*C - k4*D; dE/dt = k5*B; B(0) = 0; C(0) = 0; D(0) = 0; E(0) = 0", "A B C D E", "k1=2/T, k2=.5/T, k3=.2/T, k4=.05/T, k5=.1/T, A_0=X", "t=r_[0, geomspace(.1*T, 60*T, 15)]"),
    "diode": Family("I = Is*(exp((V - I*Rs)/(n*0.02585)) - 1)", "I", "Is=1e-9*X, Rs=2/X, n=1.7", "V=linspace(0.3, 1.1, 40)", 0.002, 0.15),
    "solar cell": Family("u = V + I*Rs; I = Iph - I0*(exp(u/a) - 1) - u/Rsh", "I", "Rs=.05/X, Iph=3*X, I0=1e-7*X, a=.036, Rsh=20/X", "V=linspace(0, 0.62, 50)", 0.001, 0.05),
    "binding": Family("free = L - P*free/(Kd + free); y = y0 + dy*free/(Kd + free)", "y", "P=5*X, Kd=X, y0=Y, dy=3*Y", "L=linspace(0, 25*X, 30)", 0.005),
    "progress": Family("S = S0 - Vm*t + Km*log(S0/S)", "S", "S0=10*X, Vm=X/T, Km=4*X", grid(15, 30), 0.003, 0.15),
    "Colebrook": Family("1/sqrt(fr) = -a*log10(e/3.7 + 2.51/(Re*sqrt(fr)))", "fr", "a=2, e=1e-3", "Re=geomspace(4e3, 1e7, 30)", 0.01, 0.1),
    "orbit": Family("E = 2*pi*(t - tp)/P + e*sin(E); v = v0 + K*(cos(E)*c - sin(E)*s)/(1 - e*cos(E)); c = sqrt(1 - e^2)*cos(w); s = sin(w)", "v", "tp=T, P=7*T, e=.5, v0=X, K=3*X, w=1", "t=sort(rng.uniform(0, 30*T, 60))", 0.02, 0.2, False),
    "Frumkin": Family("th = K*c*exp(g*th)/(1 + K*c*exp(g*th)); q = qm*th", "q", "K=1/X, g=1.5, qm=Y", "c=geomspace(.01*X, 30*X, 30)", 0.01),
    "Randles": Family(W + "Rs + 1/(1j*w*C + 1/(Rct + s/sqrt(1j*w)))", "re im", "Rs=10*X, C=1e-5*T/X, Rct=100*X, s=150*X/T**.5", sweep(0.1, 1e5), 0.005),
    "two arcs": Family(W + "R0 + R1/(1 + R1*Q1*(1j*w)^a1) + R2/(1 + 1j*w*R2*C2)", "re im", "R0=5*X, R1=50*X, Q1=1e-5*T**.85/X, a1=.85, R2=120*X, C2=1e-3*T/X", sweep(0.05, 1e5), 0.003, 0.1),
    "coating": Family(W + "Rs + 1/(1j*w*Cc + 1/(Rp + 1/(1/Rct + 1j*w*Cd)))", "re im", "Rs=100*X, Cc=1e-9*T/X, Rp=1e4*X, Rct=4e4*X, Cd=1e-6*T/X", sweep(0.1, 1e6), 0.003),
    "crystal": Family(W + "1/(R + 1j*w*L + 1/(1j*w*C)) + 1j*w*C0", "re im", "R=10*X, L=100*X*T, C=2.5e-4*T/X, C0=1e-3*T/X", "f=linspace(.8/T, 1.25/T, 200)", 0.005, 0.05),
    "Cole-Cole": Family(W + "ei + (es - ei)/(1 + (1j*w*tau)^(1 - a))", "re im", "ei=4, es=80, tau=T, a=.2", sweep(1e-3, 1e2), 0.005),
    "delay": Family(W + "K*exp(-1j*w*d)/(1 + 2*z*1j*w/wn - (w/wn)^2)", "re im", "K=X, d=.5*T, z=.2, wn=5/T", "f=linspace(.02/T, 3/T, 100)", 0.01),
    "cavity": Family("complex(re, im) = a*exp(1j*(p - 2*pi*(f - {F})*tau))*(1 - 2*b/(1 + 2j*Q*(f/f0 - 1)))", "re im", "a=X, p=.7, tau=300*T, b=.35, Q=2e4, f0=F*(1 + rng.uniform(-1e-4, 1e-4))", "f=F*linspace(1 - 4e-4, 1 + 4e-4, 300)", 0.005, 0.0, False),
    "three assays": Family("e = exp(-k*t); A = A0*e; B = y*A0*(1 - e); q = q0 + r*B", "A B q", "k=.4/T, A0=X, y=.7*Y/X, q0=5, r=3/Y", grid(10, 20)),
    "lifetime": Family("y = b + convolve(irf, a1*exp(-t/t1) + a2*exp(-t/t2))", "y", "b=.01*X, a1=X, t1=T, a2=.4*X, t2=5*T", "t=linspace(0, 40*T, 400), irf=exp(-(arange(400) - 30)**2/50)", 0.003),
}  # fmt: skip


def on_ellipse(rng, size, turn, ratio):
    angle, tilt, centre = rng.uniform(0, turn, 40), rng.uniform(0, 3), rng.normal(0, 5 * size, 2)
    points = size * (np.cos(angle) + 1j * ratio * np.sin(angle)) * np.exp(1j * tilt) + complex(*centre)
    truth = {"x0": centre[0], "y0": centre[1], "a": size} | ({"b": ratio * size, "phi": tilt} if ratio < 1 else {})
    return {"x": points.real, "y": points.imag}, truth


def on_sphere(rng, size):
    points, centre = rng.normal(size=(3, 50)) + np.array([[2], [0], [0]]), rng.normal(0, 5 * size, 3)
    points = size * points / np.linalg.norm(points, axis=0) + centre[:, None]
    return dict(zip("xyz", points, strict=True)), dict(zip(("x0", "y0", "z0", "r"), (*centre, size), strict=True))


def on_plane(rng, size):
    (x, y), (a, b, c) = size * rng.normal(size=(2, 30)), rng.normal(size=3)
    return {"x": x, "y": y, "z": a * x + b * y + c * size}, {"a": a, "b": b, "c": c * size}


ELLIPSE = "u = (x - x0)*cos(phi) + (y - y0)*sin(phi); v = (y - y0)*cos(phi) - (x - x0)*sin(phi); (u/a)^2 + (v/b)^2 = 1"
SURFACES = {
    "arc": ("(x - x0)^2 + (y - y0)^2 = a^2", lambda rng, size: on_ellipse(rng, size, 1, 1)),
    "ellipse": (ELLIPSE, lambda rng, size: on_ellipse(rng, size, 4.5, 0.4)),
    "sphere": ("0 = (x - x0)^2 + (y - y0)^2 + (z - z0)^2 - r^2", on_sphere),
    "plane": ("0 = a*x + b*y + c - z", on_plane),
}


def problem(name, seed):
    """The model, the data, the options and the true values."""
    rng = np.random.default_rng([seed, *name.encode()])
    units = dict(zip("TXY", 10 ** rng.uniform(-4, 4, 3), strict=True))
    if name in SURFACES:
        model, (points, truth) = SURFACES[name][0], SURFACES[name][1](rng, units["X"])
        return model, {key: rng.normal(values, 0.005 * units["X"]) for key, values in points.items()}, {}, truth
    family, names = FAMILIES[name], vars(np) | units | {"rng": rng, "F": 1 / units["T"]}
    model, responses = family.model.format(**names), family.responses.split()
    truth = {
        key: float(value * np.exp(rng.normal(0, family.wobble / 2)))
        for key, value in eval(f"dict({family.truth})", names).items()
    }
    data, options = (
        eval(f"dict({family.design})", names),
        {"by": "S0", "shared": list(truth)} if "S0=repeat" in family.design else {},
    )
    blank = {key: np.full(len(next(iter(data.values()))), truth.get(f"{key}0", 0.02)) for key in responses}
    exact = pz.fit(model, data | blank, fixed=truth, sigma=1, **options).simulate(data)
    sigma = {key: family.noise * np.ptp(exact[key].to_numpy()) for key in responses}
    data |= {key: rng.normal(exact[key].to_numpy(), sigma[key]) for key in responses}
    bounded = family.positive and rng.random() < 0.5
    return model, data, options | {"sigma": sigma, "bounds": dict.fromkeys(truth, (0, None)) if bounded else {}}, truth


def main(repeats=3, first=0, *names):
    solved, times = [], []
    for name in names or [*FAMILIES, *SURFACES]:
        misses, seconds = [], []
        for seed in range(int(first), int(first) + int(repeats)):
            model, data, options, truth = problem(name, seed)
            best, started = pz.fit(model, data, start=truth, **options).rss, time.process_time()
            try:
                fit = pz.fit(model, data, **options)
                seconds.append(time.process_time() - started)
                if fit.rss > best * (1 + 1e-5):
                    misses.append(f"{seed}: {fit.rss / best:.4g} {[finding.code for finding in fit.findings]}")
            except pz.PiazziError as error:
                misses.append(f"{seed}: {error.cause[:90]}")
        solved, times = [*solved, int(repeats) - len(misses)], times + seconds
        print(
            f"{name:18}{solved[-1]:3} of {repeats}{np.median(seconds or [np.nan]):8.3f} s  {'; '.join(misses)}",
            flush=True,
        )
    print(f"{sum(solved)} of {len(solved) * int(repeats)}; the median takes {np.median(times):.3f} s of CPU")


if __name__ == "__main__":
    main(*sys.argv[1:])
