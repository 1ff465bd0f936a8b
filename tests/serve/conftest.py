import shutil
import threading

import pytest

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


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("there is no Chromium on PATH")
    playwright.expect.set_options(timeout=120_000)  # The first fit may have to compile.
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)
