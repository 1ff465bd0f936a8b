"""Write raman.txt: a simulated Raman spectrum, laid out as a spectrometer's export. No sample was measured."""

from pathlib import Path

import numpy as np
from scipy.special import voigt_profile

# Each band's area, centre, sigma and gamma.
BANDS = [(9000, 1088, 4, 3), (21000, 1332, 7, 6), (12000, 1361, 6, 5), (6000, 1450, 8, 6), (26000, 1582, 6, 5),
         (8000, 1606, 5, 3)]  # fmt: skip
HEADER = """\
# Simulated Raman spectrum: see simulate_raman.py
# Laser (nm):\t532
# Grating (lines/mm):\t1800
# Exposure (s):\t10

Raman shift (1/cm)\tCounts
"""

shift = np.arange(1800, 899.5, -0.75)
mean = 420 - 0.11 * shift + sum(area * voigt_profile(shift - center, *widths) for area, center, *widths in BANDS)
counts = np.random.default_rng(0).poisson(mean)
rows = "".join(f"{x:.2f}\t{y}\n" for x, y in zip(shift, counts, strict=True))
Path(__file__).with_name("raman.txt").write_text(HEADER + rows, encoding="utf-8")
