"""Laws of physics, chemistry, biology and engineering, with data drawn from them in the units that people use."""

import re
import warnings
from typing import NamedTuple

import numpy as np

import piazzi as pz

# name | law | its constants | the range of each column. A column that the law does not use is idle.
_TABLE = """
gravity | a*m1*m2/r^2 | a=6.674e-11 | m1=1e3:9e3 m2=10:90 r=1:4
kepler | a*sqrt(R^3/M) | a=1.0004 | R=0.4:5 M=0.5:2
stefan | a*A*(T^4 - T0^4) | a=4.8e-8 | A=0.5:2 T=400:900 T0=270:380
stokes | a*(rp - rf)*d^2/mu | a=0.545 | rp=1500:7800 rf=800:1200 d=1e-4:5e-4 mu=0.05:0.3
beam | a*F*L^3/(w*h^3) | a=1.9e-11 | F=100:900 L=1:2 w=0.02:0.05 h=0.04:0.07
thin_lens | a*u*f/(u - f) | a=1 | u=30:100 f=5:20
snell | a*sin(b*th)/n | a=1 b=0.0174533 | th=5:80 n=1.2:2.4
doppler | f*(c + u)/(c - v) | c=343 | f=200:800 u=1:90 v=1:120
nernst | a + b*T*log(ox/red) | a=0.34 b=4.3e-5 | T=278:350 ox=0.01:1 red=0.01:1
barometric | p*exp(-a*h/T) | a=0.0342 | p=950:1050 h=100:9000 T=240:310
clausius | a*exp(-b/T) | a=2.1e8 b=5300 | T=275:370
hill_two | V*E*S^n/(K^n + S^n) | V=12 K=3 n=2.6 | E=0.5:2 S=0.3:10
bisubstrate | V*A*B/((Ka + A)*(Kb + B)) | V=40 Ka=2 Kb=0.4 | A=0.2:12 B=0.05:3
ping_pong | V*A*B/(Ka*B + Kb*A + A*B) | V=40 Ka=2 Kb=0.4 | A=0.2:12 B=0.05:3
noncompetitive | V*S/((K + S)*(1 + I/Ki)) | V=70 K=3 Ki=1.5 | S=0.3:20 I=0:5
langmuir_hinshelwood | k*P*Q/(1 + a*P + b*Q)^2 | k=8 a=1.4 b=0.6 | P=0.1:4 Q=0.1:4
bet | a*p/((1 - p)*(1 + c*p)) | a=300 c=30 | p=0.01:0.7
ergun | a*v/d^2 + b*v^2/d | a=0.015 b=19 | v=0.1:1.5 d=1e-3:6e-3
bernoulli | p + a*v^2 + b*h | a=500 b=9810 | p=1e5:2e5 v=1:14 h=0:10
torricelli | a*A*sqrt(h) | a=2.7 | A=1e-4:9e-4 h=0.1:3
cobb_douglas | a*K^b*L^c | a=1.3 b=0.31 c=0.62 | K=10:200 L=5:90
body_surface | a*W^b*H^c | a=0.007184 b=0.425 c=0.725 | W=20:120 H=110:200
compound | P*exp(a*r*t) | a=0.01 | P=100:900 r=1:8 t=1:25
annuity | a*P*r/(1 - exp(-r*n)) | a=1 | P=1e3:9e3 r=0.02:0.12 n=4:30
fermi | a/(exp(b*(E - c)/T) + 1) | a=1 b=11604 c=0.2 | E=0.05:0.35 T=200:600
wien | a/(w^5*(exp(b/(w*T)) - 1)) | a=3.74e8 b=14388 | w=1:6 T=1000:1600
maxwell | a*v^2*exp(-b*v^2/T)/T^1.5 | a=1.6e-4 b=1.68e-3 | v=50:1200 T=200:600
richardson | a*T^2*exp(-b/T) | a=60 b=52000 | T=2000:2600
morse | D*(1 - exp(-a*(r - r0)))^2 | D=4.7 a=1.9 r0=0.74 | r=0.45:2.6
yukawa | a*q*exp(-r/b)/r | a=14 b=1.4 | q=1:4 r=0.5:3
coulomb_ring | a*q*z/(z^2 + R^2)^1.5 | a=9 | q=1:4 z=0.1:3 R=0.6:1.5
loop_field | a*I*R^2/(R^2 + z^2)^1.5 | a=6.28e-7 | I=1:5 R=0.05:0.15 z=0:0.2
low_pass | V/sqrt(1 + a*(f*C)^2) | a=3.9e7 | V=1:5 f=50:3000 C=1e-7:5e-7
rl_rise | V/R*(1 - exp(-a*R*t)) | a=20 | V=3:12 R=5:25 t=0.001:0.02
divider | a*V*R2/(R1 + R2) | a=1 | V=3:12 R1=100:2000 R2=100:2000
load_power | a*V^2*R/(R + r)^2 | a=1 | V=3:12 R=0.5:20 r=1:5
mosfet | k*(Vg - Vt)^2*(1 + l*Vd) | k=2e-3 Vt=0.8 l=0.05 | Vg=1.2:4 Vd=3:12
coax | a*e/log(b/r) | a=55.6 | e=1:4 b=3:8 r=0.3:1.2
pipe_heat | a*k*dT/log(r2/r1) | a=6.283 | k=0.03:0.1 dT=20:150 r2=0.06:0.12 r1=0.015:0.035
fin | a*tanh(m*L)/L | a=0.05 m=20 | L=0.005:0.25
water_wave | sqrt(a*k*tanh(k*h)) | a=9.81 | k=0.05:1 h=0.5:8
capillary | sqrt(a*k + b*k^3) | a=9.81 b=7.3e-5 | k=20:900
malus | I*cos(a*th)^2 | a=0.0174533 | I=1:5 th=0:170
interference | I1 + I2 + a*sqrt(I1*I2)*cos(d) | a=2 | I1=1:5 I2=1:5 d=0:6
incline | a*m*(sin(th) - mu*cos(th)) | a=9.81 | m=1:5 th=0.4:1.3 mu=0.05:0.5
free_fall | h + v*t - a*t^2 | a=4.905 | h=10:60 v=2:25 t=0.1:3
terminal | a*sqrt(m)*tanh(b*t/sqrt(m)) | a=6 b=1.6 | m=10:100 t=0.5:15
damped | A*exp(-g*t)*cos(w*t) | g=0.25 w=3.1 | A=1:3 t=0:9
travelling | a*sin(k*x - w*t) | a=0.4 k=2.2 w=5 | x=0:4 t=0:2
gaussian_beam | a*P*exp(-b*r^2/w^2)/w^2 | a=0.637 b=2 | P=1:5 r=0:2 w=1:2
plume | a*Q*exp(-b*x^2/t)/sqrt(t) | a=0.4 b=0.5 | Q=1:4 x=-3:3 t=0.7:4
logistic_growth | K/(1 + a*exp(-r*t)) | a=40 r=0.6 | K=200:900 t=0:14
dose_time | a*D*(exp(-k*t) - exp(-q*t)) | a=0.04 k=0.15 q=1.2 | D=100:500 t=0.1:20
q10 | a*M^b*exp(c*T) | a=0.7 b=0.72 c=0.07 | M=5:400 T=5:30
herschel | a + b*g^n | a=12 b=3 n=0.55 | g=0.5:200
vogel | a*exp(b/(T - c)) | a=0.024 b=570 c=140 | T=275:370
hall_petch | a + b/sqrt(d) + c*w | a=70 b=600 c=300 | d=4:100 w=0.02:0.5
steinhart | 1/(a + b*log(R)) | a=9e-4 b=2.6e-4 | R=500:50000
cauchy | a + b/w^2 + c*T | a=1.5 b=4200 c=-1e-4 | w=380:900 T=10:90
debye | a*T + b*T^3 | a=0.7 b=0.05 | T=0.5:6
curie_weiss | a*B/(T - c) | a=3 c=40 | B=0.5:3 T=60:300
relativistic_sum | (u + v)/(1 + a*u*v) | a=1.11e-17 | u=3e7:2.7e8 v=3e7:2.7e8
energy_momentum | sqrt(a*p^2 + b*m^2) | a=9 b=81 | p=1:15 m=0.5:4
compton | E/(1 + a*E*(1 - cos(th))) | a=0.00196 | E=100:1500 th=0.2:3
distance | a*sqrt((x1 - x2)^2 + h^2) | a=1 | x1=0:10 x2=0:10 h=1:5
cylinder | a*r*(r + h) | a=6.283 | r=1:5 h=1:10
reduced_spring | a*sqrt(k*(1/m1 + 1/m2)) | a=0.159 | k=100:900 m1=1:6 m2=1:6
adiabatic | p*(V1/V2)^g | g=1.4 | p=1:3 V1=2:5 V2=1:3
entropy | a*log(T) + b*log(V) + c | a=12.5 b=8.3 c=40 | T=100:900 V=1:20
shannon | a*B*log(1 + S/N) | a=1.4427 | B=1:20 S=1:40 N=1:6
path_loss | a + b*log(d) + c*h | a=40 b=13 c=-0.2 | d=10:900 h=2:50 q=0:1
wind_power | a*rho*D^2*v^3 | a=0.16 | rho=1:1.3 D=20:60 v=4:12 T=270:300 n=1:9
hazen | a*L*Q^b/D^c | a=1.2e-3 b=1.85 c=4.87 | L=100:900 Q=0.02:0.06 D=0.2:0.3
weir | a*(w - b*h)*h^1.5 | a=1.84 b=0.2 | w=0.8:2 h=0.1:0.9
ranz | a + b*sqrt(Re)*Pr^(1/3) | a=2 b=0.6 | Re=2:200 Pr=0.7:7
orbit | a/(1 + e*cos(th)) | a=1.5 | e=0.05:0.6 th=0:6.2
vis_viva | sqrt(a*(2/r - 1/s)) | a=398600 | r=6700:12000 s=9000:30000
lorentz_line | a*g/((x - c)^2 + g^2) | a=3 c=5 | x=1:9 g=0.5:1.5
idle_ratio | a*x2/(b + x5) | a=7 b=1.5 | x1=0:1 x2=1:5 x3=-2:2 x4=10:20 x5=0.2:6 x6=1:9 x7=100:200
idle_decay | a*x3*exp(-b*x7) + c | a=4 b=0.7 c=2 | x1=0:1 x2=1:5 x3=1:4 x4=10:20 x5=0.2:6 x6=1:9 x7=0:4 x8=0:5 x9=-1:1
friedman | a*sin(b*p*q) + c*r + d*s | a=10 b=3.14 c=10 d=5 | p=0:1 q=0:1 r=0:1 s=0:1 u=0:1
seasonal | a + b*t + c*sin(w*t + p) | a=315 b=1.4 c=3 w=6.283 p=0.6 | t=0:8
chirp | a*sin(b*t^2) | a=2 b=0.5 | t=0:6
sinc | a*(sin(b*x)/x)^2 | a=3 b=2 | x=0.1:5
einstein | a*exp(b/T)/(T*(exp(b/T) - 1))^2 | a=1.4e6 b=240 | T=25:400
magnus | a*H*exp(b*T/(T + c)) | a=0.0611 b=17.6 c=243 | H=20:100 T=-10:45
carreau | a/(1 + (b*g)^2)^n | a=80 b=0.5 n=0.3 | g=0.1:20
tait | v*(1 - a*log(1 + p/b)) | a=0.089 b=120 | v=0.9:1.2 p=1:800
haldane | a*X*S/(K + S + S^2/Ki) | a=0.9 K=4 Ki=30 | X=1:4 S=0.5:100
sersic | a*exp(-b*r^n) + c*m | a=50 b=1.5 n=0.6 c=2 | r=0.05:8 m=1:5
"""


class Law(NamedTuple):
    name: str
    data: dict
    beyond: dict  # Exact values, over ranges 40% wider.
    constants: int
    limit: float  # Of the RMS error there.


def _values(law, names):
    return eval(law.replace("^", "**"), vars(np).copy(), names)


def laws(seed=0, rows=200, noise=0.01, every=1):
    """`noise` is a share of the standard deviation of y."""
    for name, law, constants, ranges in (line.split(" | ") for line in _TABLE.strip().splitlines()[::every]):
        rng = np.random.default_rng([seed, *name.encode()])
        constants = {key: float(value) for key, value in re.findall(r"(\w+)=(\S+)", constants)}
        ranges = {key: (float(low), float(high)) for key, low, high in re.findall(r"(\w+)=(\S+):(\S+)", ranges)}
        data = {key: rng.uniform(low, high, rows) for key, (low, high) in ranges.items()}
        beyond = {
            key: rng.uniform(low * 0.9 if low > 0 else low, high + 0.4 * (high - low), 1000)
            for key, (low, high) in ranges.items()
        }
        exact, beyond["y"] = _values(law, data | constants), _values(law, beyond | constants)
        data["y"] = exact + noise * exact.std() * rng.normal(size=rows)
        error = error_beyond(pz.fit(f"y = {law}", data, start=constants), beyond)
        yield Law(name, data, beyond, len(constants), max(3 * error, 0.01 * beyond["y"].std()))


def error_beyond(fit, beyond):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return float(np.sqrt(np.mean((fit.predict(beyond) - beyond["y"]) ** 2)))
