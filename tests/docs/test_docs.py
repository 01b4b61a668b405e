import re
import subprocess
import sys

import pytest

from support.pages import python_blocks
from support.paths import ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_readmes_program_runs_as_it_stands(tmp_path):
    (program,) = python_blocks(ROOT / "README.md")
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed == "1999 cents in 1 charge\n"
    assert program.endswith(f"# {printed}")


def test_the_quickstart_runs_as_it_is_written(site):
    app, caller = python_blocks(ROOT / "docs" / "quickstart.md")
    (site.folder / "shop.py").write_text(app)
    site.spawn("shop:app")
    assert site.cli("start", "order", '{"item": "teapot"}', "--id", "order-1", "--wait").stdout.split()[-1] == "1999"
    assert subprocess.check_output([sys.executable, "-c", caller], env=site.environment(), text=True) == "450\n"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
