import os
import shutil
import threading

import pytest

from piazzi import serve

from .workbench import Workbench

_PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox", "firefox-esr")}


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
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(downloads):
    """The installed Chromium; or with PIAZZI_BROWSER=firefox the installed Firefox, over WebDriver BiDi."""
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    name = os.environ.get("PIAZZI_BROWSER", "chromium")
    program = next(filter(None, map(shutil.which, _PROGRAMS[name])), None)
    if program is None:
        pytest.skip(f"there is no {name} on PATH")
    playwright.expect.set_options(timeout=Workbench.PATIENCE)
    with playwright.sync_playwright() as driver:
        options = {"downloads_path": downloads}
        if name == "firefox":
            folder = {"browser.download.folderList": 2, "browser.download.dir": str(downloads)}
            options |= {"channel": "moz-firefox", "firefox_user_prefs": folder}
        launched = getattr(driver, name).launch(executable_path=program, **options)
        yield launched
        launched.close()


@pytest.fixture(scope="module")
def tab(browser):
    """One for many tests, since starting a tab takes longer than most of them."""
    with browser.new_context() as context:
        context.set_default_timeout(Workbench.PATIENCE)
        yield context.new_page()


@pytest.fixture
def page(tab, port):
    """The page as a new user finds it. It must ask for nothing elsewhere, and raise no error."""
    address, faults = f"http://127.0.0.1:{port}/", []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "request": lambda request: address in request.url or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto(address)
    tab.wait_for_selector(".parameter")
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    tab.goto(f"{address}icon.svg")
    tab.evaluate("() => { localStorage.clear(); sessionStorage.clear() }")
    assert not faults


@pytest.fixture
def bench(page, tmp_path, downloads):
    return Workbench(page, tmp_path, downloads)
