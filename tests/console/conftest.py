import pytest
from playwright.async_api import async_playwright, expect

from tests.support.services import program

# Reusing renderers and doing without extras spares a fifth of the browser's work.
FRUGAL = [
    "--disable-site-isolation-trials",
    "--disable-features=RenderDocument,ProactivelySwapBrowsingInstance,SpareRendererForSitePerProcess,"
    "PaintHolding,Translate,MediaRouter,OptimizationHints",
]
expect.set_options(timeout=30_000)


@pytest.fixture
async def page():
    """It fails the test on an error in a script, or anything that the content security policy stops."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program("chromium"), args=FRUGAL)
        page, errors = await browser.new_page(locale="en-GB", ignore_https_errors=True), []
        page.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: errors.append(str(error)))
        yield page
        await browser.close()
    # The page of a refused form has its status.
    assert [each for each in errors if not any(f"status of {n}" in each for n in (400, 401, 409))] == []
