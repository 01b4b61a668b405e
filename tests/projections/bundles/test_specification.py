"""The manual's program, which has only the standard library and `cryptography`, agrees with `verify`."""

import json
import sys

import pytest
from cryptography.exceptions import InvalidSignature

from ledgerwork.core import bundles
from support.bundles import SIGNER
from support.pages import python_blocks
from support.paths import ROOT

PAGE = ROOT / "docs/reference/bundles.md"
PROGRAM = python_blocks(PAGE)[0]


@pytest.fixture
def check(tmp_path, monkeypatch):
    def run(bundle):
        (key := tmp_path / "key.pub").write_text(json.dumps({"public_key": SIGNER.public_key}))
        monkeypatch.setattr(sys, "argv", ["check.py", str(bundle.folder), str(key)])
        with pytest.raises(SystemExit) as stop:
            exec(PROGRAM, {})
        return stop.value.code

    return run


@pytest.mark.parametrize("values", [True, False])
def test_it_passes_a_bundle_and_fails_each_change(copy, check, values):
    assert "import ledgerwork" not in PROGRAM and "from ledgerwork" not in PROGRAM
    bundle = copy(values)
    assert check(bundle) == 0
    lines = bundle.read()
    bundle.replace([line | {"actor": "mal"} if line["stream"] == "run/signed" else line for line in lines])
    assert check(bundle) == "events.jsonl is not the file that was signed"
    bundle.sign()
    assert check(bundle) == "run/signed is broken at event 1"
    bundle.replace([line for line in lines if line["stream"] != "run/signed"])
    bundle.sign()
    assert check(bundle) == "run/signed does not end where the manifest says"
    (bundle.folder / "manifest.json").write_text("{}")
    with pytest.raises(InvalidSignature):
        check(bundle)


def test_the_page_has_every_field_and_limit():
    text = PAGE.read_text()
    shapes = (bundles.Manifest, bundles.Selection, bundles.File, bundles.Listed, bundles.Line)
    assert [name for shape in shapes for name in shape.__struct_fields__ if f"`{name}`" not in text] == []
    limits = (bundles.MAX_MANIFEST_BYTES >> 20, bundles.MAX_LINE_BYTES >> 20, bundles.MAX_STREAM_BYTES >> 30)
    assert "A manifest may have {} MiB, a line {} MiB and a stream {} GiB.".format(*limits) in text
