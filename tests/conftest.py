import os
import shutil

import pytest


@pytest.fixture(scope="session")
def program():
    """Finds an optional program, or skips the test. CI installs them all and forbids the skip."""

    def find(name):
        if path := shutil.which(name):
            return path
        if os.environ.get("SYSCOST_REQUIRE_PROGRAMS"):
            pytest.fail(f"{name} is required here")
        pytest.skip(f"{name} is not installed")

    return find


@pytest.fixture(scope="module")
def page(program):
    """A browser page that records errors, and blocks and records requests to other machines."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.errors, page.outside = [], []
        page.on("pageerror", lambda error: page.errors.append(str(error)))

        def block(route):
            page.outside.append(route.request.url)
            route.abort()

        page.route(lambda url: not url.startswith(("file:", "http://127.0.0.1")), block)
        yield page
        browser.close()
