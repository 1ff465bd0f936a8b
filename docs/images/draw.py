"""Draw the manual's pictures, from the textbook examples and from simulated data.

uv run python docs/images/draw.py
"""

import io
import shutil
import threading
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from playwright.sync_api import sync_playwright

import piazzi as pz
from piazzi import serve

HERE = Path(__file__).parent
EXAMPLES = HERE.parent.parent / "examples"


def keep(name, *images):
    """Side by side, in a small palette."""
    sheet = Image.new("RGB", (sum(image.width for image in images), max(image.height for image in images)), "white")
    left = 0
    for image in images:
        sheet.paste(image, (left, 0))
        left += image.width
    sheet.quantize(256, Image.Quantize.MEDIANCUT, kmeans=3, dither=Image.Dither.NONE).save(HERE / name, optimize=True)


def draw(name, *figures):
    contents = [io.BytesIO() for _ in figures]
    for figure, content in zip(figures, contents, strict=True):
        figure.savefig(content, format="png", dpi=110)
    keep(name, *map(Image.open, contents))


def plots():
    random, half = np.random.default_rng(2), (4.4, 3.7)
    t = np.linspace(0.5, 12, 24)
    error = 0.12 + 0.02 * t
    decay = {"t": t, "signal": 5 * np.exp(-t / 3) + 1 + random.normal(0, error), "error": error}
    fit = pz.fit("signal = a*exp(-t/tau) + c", decay, sigma="error")
    draw("fit.png", fit.plot())

    dose, drug = np.tile(np.geomspace(0.01, 100, 12), 2), np.repeat(["A", "B"], 12)
    effect = 100 / (1 + np.where(drug == "A", 0.4, 3) / dose) + random.normal(0, 4, 24)
    groups = pz.fit("effect = top/(1 + ec50/dose)", {"dose": dose, "effect": effect, "drug": drug}, by="drug")
    hours = random.uniform(0, 20, 120)
    passed = np.where(random.logistic(9, 2.2, 120) < hours, "yes", "no")
    logistic = pz.fit("passed ~ hours", {"hours": hours, "passed": passed}, family="binomial")
    draw("models.png", *(each.plot(residuals=False, estimates=False, size=half) for each in (groups, logistic)))

    rain, sun, soil = random.uniform(2, 8, 45), random.uniform(4, 10, 45), np.tile(["clay", "loam", "sand"], 15)
    crop = 4 * np.log(rain) + 0.8 * sun + np.tile([0, 2, -1], 15) + random.normal(0, 0.7, 45)
    crop[17] += 3.5
    several = pz.fit("crop ~ log(rain) + sun + soil", {"crop": crop, "rain": rain, "sun": sun, "soil": soil})
    draw("effects.png", several.plot("effects"))
    draw("diagnostics.png", several.plot("diagnostics"))

    conc = np.repeat([0.05, 0.1, 0.2, 0.4, 0.8], 2)
    enzyme = {"conc": conc, "rate": 200 * conc / (0.3 + conc) + random.normal(0, 12, 10)}
    fit = pz.fit("rate = Vm*conc/(K + conc)", enzyme)
    contours = fit.plot("contours", parameters=["Vm", "K"], start={"Vm": 120, "K": 0.7}, size=(5, 3.9))
    draw("landscape.png", contours, fit.plot("likelihood", parameter="K", size=(4.4, 3.9)))


def spectrum():
    fit = pz.fit("peaks(voigt) + line", EXAMPLES / "raman.txt", family="poisson")
    draw("spectrum.png", fit.plot(components=True, bands=False, estimates=False, title=None, size=(7, 4.2)))


def why():
    half = (4.4, 3.4)
    mean = pz.fit("length = m", EXAMPLES / "rulers.csv")
    draw("mean.png", mean.plot("squares", size=half), mean.plot("contours", size=half, title=" "))
    line = pz.fit("y = a + b*x", EXAMPLES / "four_points.csv")
    draw(
        "squares.png", line.plot("squares", values={"a": 5.5, "b": 1}, size=(4.9, 3.4)), line.plot("squares", size=half)
    )
    methods = [pz.fit("y = a + b*x", EXAMPLES / "four_points.csv", method=method) for method in ("qr", "gradient")]
    draw("bowl.png", *(fit.plot("contours", start={"a": 12, "b": 3}, size=(4.6, 4)) for fit in methods))
    draw("projection.png", line.plot("projection"))
    plain = pz.fit("length = m", EXAMPLES / "rulers.csv", sigma=0.2)
    informed = pz.fit("length = m", EXAMPLES / "rulers.csv", sigma=0.2, prior={"m": (10.3, 0.1)})
    figures = [plain.plot("likelihood", size=half, title="The readings alone")]
    figures.append(informed.plot("likelihood", size=half, title="With a prior of 10.3 ± 0.1"))
    for figure in figures:
        figure.axes[0].set_xlim(9.65, 10.4)
    draw("bayes.png", *figures)


def assay():
    wells = {"x": "dose_nM", "y": ["Y1", "Y2", "Y3"], "exclude": [9]}
    fits = pz.fit_many("4pl", EXAMPLES / "inhibitors.csv", by="compound", replicates=True, **wells)
    ax = Figure((3.5, 2.8), layout="constrained").subplots()
    for key in fits.keys:
        fits.group(key).plot(ax=ax, label=key, replicates="sem", bands=False)
    ax.set(xlabel="Inhibitor (nM)", ylabel="Activity (% of control)")
    ax.figure.savefig(content := io.BytesIO(), format="png", dpi=160)
    keep("assay.png", Image.open(content))


def workbench():
    with serve.listen(0) as listener, sync_playwright() as driver:
        server = serve.make_server(listener)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1280, "height": 795}, device_scale_factor=1.25)
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        for selector in ("#suggestions button", "#prediction dd"):
            page.wait_for_selector(selector, timeout=120_000)
        Image.open(io.BytesIO(page.screenshot())).save(HERE / "workbench.png", optimize=True)
        server.should_exit = True
        thread.join()


if __name__ == "__main__":
    plots()
    spectrum()
    why()
    assay()
    workbench()
