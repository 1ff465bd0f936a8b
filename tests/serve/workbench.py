"""What a user does on the page, for the browser tests."""

import os
import time

CELLS = "x\ty\n1\t6\n2\t5\n3\t7\n4\t10\n"  # The line is 3.5 + 1.4x, with a sum of squares of 4.2.

_COPY = """text => {
  const field = document.body.appendChild(Object.assign(document.createElement("textarea"), { value: text }));
  field.onkeyup = () => field.remove();
  field.focus();
  field.select();
}"""


def csv_of(**columns):
    rows = zip(*columns.values(), strict=True)
    return "\n".join([",".join(columns), *(",".join(map(str, row)) for row in rows)]) + "\n"


class Workbench:
    PATIENCE = int(os.environ.get("PIAZZI_PATIENCE", 180_000))  # Milliseconds. The first fit may have to compile.

    def __init__(self, page, folder, downloads):
        self.page, self.folder, self._downloads = page, folder, downloads

    def __call__(self, selector):
        return self.page.locator(selector)

    def expect(self, selector):
        from playwright.sync_api import expect

        return expect(self(selector) if isinstance(selector, str) else selector)

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def button(self, label):
        return self.page.get_by_role("button", name=label, exact=True)

    def settle(self):
        self.page.wait_for_selector("body[aria-busy=false]")

    def copy(self, text):
        self.page.evaluate(_COPY, text)
        self.page.keyboard.press("Control+c")

    def paste(self, cells=CELLS):
        self.copy(cells)
        self.page.keyboard.press("Control+v")
        self.expect("#source-name").to_have_text("Pasted data")
        self.settle()

    def choose_file(self, name, content=None):
        if content is not None:
            (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self("#file").set_input_files(self.folder / name)

    def open(self, content, name="data.csv"):
        self.choose_file(name, content)
        self.expect("#source-name").to_have_text(name)
        self.settle()

    def example(self, name):
        self("#examples").select_option(name)
        self.expect("#source-name").to_have_text(name)

    def fit(self, formula):
        self("#formula").fill(formula)
        self.settle()

    def choose(self, **values):
        """Set some controls, by their ids, one after another."""
        for name, value in values.items():
            if (control := self(f"#{name}")).evaluate("control => control.tagName") == "SELECT":
                control.select_option(value)
            else:
                control.fill(value)
                control.press("Enter")
            self.settle()

    def unfold(self, *sections):
        for section in sections:
            if self(f"#{section}").get_attribute("open") is None:
                self(f"#{section} summary").click()

    def expect_sum(self, value):
        self.expect("#objective").to_have_text(f"{value:.5g}")

    def expect_parameters(self, *names):
        self.expect(".parameter b").to_have_text(list(names))

    def evaluate(self, expression):
        """With the page's `state` and `chart` in scope, once it is at rest."""
        self.settle()
        modules = "const [{ state }, { chart }] = [await import('/state.js'), await import('/figure.js')];"
        return self.page.evaluate(
            f"async () => {{ {modules} await new Promise(requestAnimationFrame); return {expression} }}"
        )

    def estimates(self):
        return self.evaluate("Object.fromEntries(state.fit.parameters.map(({ name, value }) => [name, value]))")

    def drawn(self, name):
        return self.evaluate(f"[...state.picture.{name}]")

    def click_point(self, x, y):
        self("#chart").click(position=self.evaluate(f"({{ x: chart.x({x}), y: chart.y({y}) }})"))

    def drag(self, low, high):
        start, end = self.evaluate(f"[chart.x({low}), chart.x({high})]")
        box, mouse = self("#chart").bounding_box(), self.page.mouse
        mouse.move(box["x"] + start, box["y"] + 40)
        mouse.down()
        mouse.move(box["x"] + end, box["y"] + 40, steps=3)
        mouse.up()

    def download(self, label, pause=0):
        """The file from a button that is held down for so many milliseconds, or from some other action."""
        ask = label if callable(label) else lambda: self.button(label).click(delay=pause)
        if os.environ.get("PIAZZI_BROWSER") == "firefox":
            return self._download_unannounced(ask)
        with self.page.expect_download() as waiting:
            ask()
        waiting.value.save_as(path := self.folder / waiting.value.suggested_filename)
        return path

    def _download_unannounced(self, ask):
        """Firefox tells its driver nothing of a file that the page has made, so the folder is watched."""
        ask()
        deadline = time.monotonic() + self.PATIENCE / 1000
        while time.monotonic() < deadline:
            self.page.wait_for_timeout(100)
            files = list(self._downloads.iterdir())
            if len(files) == 1 and files[0].suffix != ".part" and files[0].stat().st_size:
                return files[0].rename(self.folder / files[0].name)
        raise TimeoutError("No file came.")
