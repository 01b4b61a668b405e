"""Each release has a folder: an app, its story, a dump of what they stored, and the names that were public."""

import runpy
import shutil
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = Path(__file__).with_name("releases")
DUMP, SURFACE, LEDGER = "dump.sql.gz", "surface.json", "ledger.jsonl"
# In a dump, every mention of this is the schema's name.
SCHEMA = "ledgerwork_dumped"


def releases():
    """Their folders, oldest first."""
    found = (path.parent for path in FOLDER.glob("*/story.py"))
    return sorted(found, key=lambda release: [int(part) for part in release.name.split(".")])


def current():
    """The folder of the version in pyproject.toml. A new one begins as a copy of the last."""
    release = FOLDER / tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    if not release.exists():
        shutil.copytree(releases()[-1], release, ignore=shutil.ignore_patterns(DUMP, SURFACE, "__pycache__"))
    return release


def story(release, site):
    """Put the release's app where the site's workers run, and give its `begin` and `finish`."""
    shutil.copytree(release, site.folder, dirs_exist_ok=True)
    return runpy.run_path(str(release / "story.py"))
