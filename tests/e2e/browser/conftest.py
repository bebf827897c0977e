import shutil

import pytest

# Our --disable-features replaces Playwright's, so the first group repeats what matters of theirs.
# The second group keeps Chromium from starting spare processes, and those of its toolbar.
DISABLED_FEATURES = """
    AimEnabled AvoidCorsURLLoaderRestartOnRedirect AvoidUnnecessaryBeforeUnloadCheckSync
    DestroyProfileOnBrowserClose HttpsFirstBalancedModeAutoEnable HttpsUpgrades LensOverlay
    MediaRouter NetworkTimeServiceQuerying OptimizationHints PaintHolding PreconnectToSearch

    InitialWebUI PreloadTopChromeWebUI SpareRendererForSitePerProcess WebUIOmniboxAimPopup
    WebUIOmniboxPopup WebUIReloadButton
"""
FLAGS = [
    "--disable-gpu",
    "--disable-software-rasterizer",
    f"--disable-features={','.join(DISABLED_FEATURES.split())}",
    # No name resolves, so the browser can reach nothing but loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


# Not for the whole session: while Playwright is open, its thread can run no other event loop.
@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)


@pytest.fixture
def page(browser):
    """A tab that fails the test if the pages' content security policy blocks anything."""
    with browser.new_context() as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        yield page
        assert not complaints
