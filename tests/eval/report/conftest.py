import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

from pas_eval.report.thumbnails import ImageLocator

BROWSER_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture
def create_locator():
    """A function that returns the `ImageLocator` of a stub store in the directory `stores`."""

    def create(*directories, name="photos"):
        store = SimpleNamespace(path=Path("stores/store.zarr"), source={"name": name})
        return ImageLocator(store, directories)

    return create


@pytest.fixture(scope="module")
def shared_tab():
    """One tab for all tests, because a new one starts a renderer process."""
    names = ("chromium", "google-chrome", "chromium-browser")
    if not (executable := next(filter(None, map(shutil.which, names)), None)):
        pytest.skip(f"The browser tests require one of these on PATH: {', '.join(names)}")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=BROWSER_FLAGS)
        yield browser.new_context(viewport={"width": 1366, "height": 650}, offline=True).new_page()


@pytest.fixture
def open_page(shared_tab):
    """A function that opens HTML. Any script or policy error fails the test."""
    context, errors = shared_tab.context, []
    listeners = {
        "weberror": lambda event: errors.append(event.error),
        "console": lambda message: errors.append(message.text),
    }
    for name, listener in listeners.items():
        context.on(name, listener)

    def open_html(html, tab=shared_tab):
        (path := Path("page.html").absolute()).write_text(html, "utf-8")
        tab.goto(path.as_uri())
        return tab

    yield open_html
    for name, listener in listeners.items():
        context.remove_listener(name, listener)
    for tab in context.pages[1:]:
        tab.close()
    shared_tab.evaluate("localStorage.clear()")
    assert errors == []


@pytest.fixture
def _skip_projection(monkeypatch):
    """Replace the report's t-SNE with the first two coordinates."""
    from pas_eval.report.page import embedding_map

    monkeypatch.setattr(embedding_map, "project_rows", lambda rows, seed: rows[:, :2])
