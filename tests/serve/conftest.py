import shutil
import threading

import pytest

import piazzi as pz
from piazzi import serve


@pytest.fixture(scope="session")
def port():
    """A real server, on a free port of this computer."""
    pytest.importorskip("uvicorn", reason="the serve extra is not installed")
    with serve.listen(0) as listener:
        server = serve.make_server(listener)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        yield listener.getsockname()[1]
        server.should_exit = True
        thread.join()


@pytest.fixture
def slow_fit(monkeypatch):
    """Events (began, released): a model with the word "slow" sets the first, and waits for the second."""
    began, released, real_fit = threading.Event(), threading.Event(), pz.fit

    def fit(model, *arguments, **options):
        if "slow" in model:
            began.set()
            released.wait(60)
        return real_fit(model, *arguments, **options)

    monkeypatch.setattr(pz, "fit", fit)
    return began, released


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no Chromium on PATH")
    playwright.expect.set_options(timeout=120_000)  # The first fit may have to compile.
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)
