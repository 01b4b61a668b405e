"""The Chromium that is on the PATH. `scripts/ensure-chromium.sh` installs one."""

import shutil
from contextlib import closing, contextmanager

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright  # only who starts a browser pays for the import

    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert path, "There is no Chromium on the PATH. Run: sh scripts/ensure-chromium.sh"
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=path, args=_FLAGS)) as browser:
        yield browser
