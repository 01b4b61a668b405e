import json

import pytest

from ledgerwork import RunFailed


@pytest.fixture
def scans(tmp_path):
    folder = tmp_path / "scans"
    folder.mkdir()
    for number in range(1, 31):
        (folder / f"{number:02}.txt").write_text(f"Invoice\nTotal: {number}.00\n")
    (folder / "15-letter.txt").write_text("Dear Sir")
    (folder / "15-photo.jpg").write_bytes(b"\xff\xd8\xff")
    return folder


def test_a_batch_reports_the_documents_that_failed_and_sums_the_rest(site, serve, scans):
    serve("documents")
    done = site.cli("start", "batch", '{"folder": "scans"}', "--wait", "--json")
    failed = {"15-letter.txt": "no_total", "15-photo.jpg": "not_text"}
    assert json.loads(done.stdout)["output"] == {"read": 30, "cents": 46500, "failed": failed}


def test_a_passing_error_is_retried_and_a_verdict_is_not(example, scans):
    h = example("documents")
    h.stub("find", ["scans/01.txt", "scans/15-letter.txt", "scans/late.txt"])
    run = h.client.start("batch", {"folder": "scans"})
    h.drain()
    (scans / "late.txt").write_text("Total: 0.25")
    assert run.result() == {"read": 2, "cents": 125, "failed": {"15-letter.txt": "no_total"}}
    assert [step.attempts for step in run.steps() if step.path] == [1, 1, 2]


def test_a_retry_of_the_map_reads_only_the_documents_that_failed(example, scans):
    h = example("documents")
    run = h.client.start("batch", {"folder": "scans", "tolerance": 0})
    with pytest.raises(RunFailed, match="2 of 32 documents"):
        run.result()
    for name in ("15-letter.txt", "15-photo.jpg"):
        (scans / name).write_text("Total: 1.00")
    run.retry()
    assert run.result() == {"read": 32, "cents": 46700, "failed": {}}
    assert h.calls("extract")[32:] == [{"item": "scans/15-letter.txt"}, {"item": "scans/15-photo.jpg"}]
