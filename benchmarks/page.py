"""A refit on the workbench's page, against three times the library's own time for the same answers, plus the drawing.

The page is timed from leaving out a row until it has drawn the new fit.
"""

import itertools
import shutil
import threading
import warnings
from functools import partial

import numpy as np
import polars as pl
from playwright.sync_api import sync_playwright

import piazzi as pz
from piazzi import serve

ROWS = 1000
REFITS = 20  # In each call, so that the cost of driving the browser does not count.

# Each refit leaves out another row, so that none can come from a cache. Reading a pixel forces the canvas
# to be painted.
REFIT = """async (rows) => {
  const { state } = await import("/state.js");
  const { change } = await import("/document.js");
  for (const row of rows) {
    change({ excluded: { [state.table.place]: [row] } });
    await new Promise((done) => new MutationObserver((_, watch) => {
      if (document.body.ariaBusy === "false") done(watch.disconnect());
    }).observe(document.body, { attributeFilter: ["aria-busy"] }));
    document.querySelector("canvas").getContext("2d").getImageData(0, 0, 1, 1);
  }
  return state.fit.objective.value;
}"""
DRAW = """async (count) => {
  const names = ["state", "figure", "results", "parameters"];
  const modules = await Promise.all(names.map((name) => import(`/${name}.js`)));
  const { state, showPicture, showResults, showParameters } = Object.assign({}, ...modules);
  for (let k = 0; k < count; k++) {
    showResults();
    showParameters();
    showPicture(state.picture);
    document.querySelector("canvas").getContext("2d").getImageData(0, 0, 1, 1);
    await scheduler.yield();
  }
}"""


def on_the_page(page, rows):
    return page.evaluate(REFIT, list(itertools.islice(rows, REFITS)))


def in_the_library(page, rows, model, x, y):
    grid = np.linspace(x[0], x[-1], 400)
    for row in list(itertools.islice(rows, REFITS)) * 3:
        fit = pz.fit(model, {"x": x, "y": y}, exclude=[row + 1])
        with warnings.catch_warnings(action="ignore"):
            fit.summary(), fit.residuals, fit.predict(grid), fit.interval(grid), fit.interval(grid, "prediction")
    page.evaluate(DRAW, REFITS)
    return fit.rss


def cases():
    x = np.linspace(0, 10, ROWS)
    y = 5 * np.exp(-x / 3) + 1 + np.random.default_rng(0).normal(0, 0.2, ROWS)
    with serve.listen(0) as listener, sync_playwright() as driver:
        server = serve.make_server(listener)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        page.goto(f"http://127.0.0.1:{listener.getsockname()[1]}/")
        page.wait_for_selector("#suggestions button")
        content = pl.DataFrame({"x": x, "y": y}).write_csv().encode()
        page.set_input_files("#file", {"name": "decay.csv", "mimeType": "text/csv", "buffer": content})
        page.wait_for_selector("#source-name:has-text('decay')")
        page.wait_for_selector("#suggestions button")
        for label, model in (("a line", "y = a + b*x"), ("a decay, with no start", "y = a*exp(-x/tau) + c")):
            page.fill("#formula", model)
            page.wait_for_selector("body[aria-busy=false]")
            ours = partial(on_the_page, page, itertools.cycle(range(1, 200)))
            peer = partial(in_the_library, page, itertools.cycle(range(1, 200)), model, x, y)
            job = f"{REFITS} refits on the page: {label}, {ROWS:,} points"
            yield job, "3× the library, plus drawing", 1, ours, peer, np.testing.assert_allclose
        server.should_exit = True
        thread.join()
