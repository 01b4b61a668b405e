"""The governance commands, as a person uses them."""

import json

import pytest

from ledgerwork.governance import read
from support.governance import Log
from support.waiting import PATIENCE, until


@pytest.fixture(autouse=True)
def tables(site):
    site.migrate()


def test_work_goes_from_a_task_to_acceptance(client, cli, report, refusal):
    client.grant("eve", "executor")
    cli("grant", "rae", "reviewer", "--identity", "tester")
    cli("work", "create", "t", "Write \x1b[2J it", "--identity", "pat")
    client.grant("tester", "executor")
    client.work("t").start()
    assert report("work", "report", "t", "Done", "--identity", "eve")["state"] == "review"
    assert "eve has not been given the role reviewer" in cli("work", "accept", "t", "--identity", "eve", code=1).stdout
    shown = cli("work", "show", "t").stdout
    assert "reviewer may approve it (to done)" in shown and "\x1b" not in shown
    assert report("work", "accept", "t", "--identity", "rae")["acceptance"] == "accepted"
    assert refusal("publish", "REPORT", "--work", "nope").startswith("There is no work item 'nope'.")


def test_an_export_reads_to_the_same_bytes_with_no_database(site, client, cli, refusal, tmp_path):
    client.work("t").create("Write")
    client.ingest([("../../outside", b"\xff"), ("a", b"{"), ("a", Log().task("t")), ("a/b", b""), ("\udce9", b"1")])
    cli("export", "out")
    expected = read(client.sources(), client.profile()).to_json().decode()
    nowhere = {"env": site.environment() | {"LEDGERWORK_DATABASE_URL": "not a database"}}
    assert cli("read", "out", "--json", code=1, **nowhere).stdout == expected
    assert not (tmp_path.parent / "outside").exists()
    assert refusal("export", "out") == "out is not empty. Export into a new folder."
    next((tmp_path / "out" / "sources").rglob("*.json")).unlink()
    assert "lacks 1 of the files that it lists" in refusal("read", "out")


def test_a_profile_with_a_new_key_is_set_from_a_windows_file(site, client, cli, report, refusal, tmp_path):
    document = client.profile().document
    document["extensions"]["keys"] = [json.loads(cli("profile", "key", "pat.key", "--identity", "pat").stdout)]
    (tmp_path / "p.json").write_text(json.dumps(document, indent=1), "utf-8-sig", newline="\r\n")
    assert report("profile", "set", "p.json")["digest"] == client.profile().digest
    signing = site.environment() | {"LEDGERWORK_SIGNING_KEY": "pat.key", "LEDGERWORK_IDENTITY": "pat"}
    cli("publish", "TASK", '{"title": "Signed"}', "--work", "t", env=signing)
    assert site.sql("SELECT id, authenticated FROM objects") == [("t", True)]
    (tmp_path / "p.json").write_text(json.dumps(document).replace('"to": "done"', '"to": "Done "', 1))
    assert "the states 'Done ' and 'done', which count as different" in cli("profile", "set", "p.json").stderr
    (tmp_path / "p.json").write_text("{}")
    assert refusal("profile", "set", "p.json").startswith("The profile p.json cannot be used")


def test_a_person_sees_the_exact_parameters_and_approves_them(site, client, app, cli, report, refusal):
    app.workflow(lambda flow: flow.approval("Pay?", params=flow.input), name="payout")
    site.worker(app)
    client.work("t").create()
    client.grant("pat", "executor")
    order = {"memo": "m" * 500, "cents": 2**70}
    cli("start", "payout", json.dumps(order), "--id", "r", "--work", "t", "--identity", "pat")
    until(client.inbox)
    assert json.dumps(order) in cli("show", "r").stdout
    assert "sam has not been given the role admin" in refusal("reject", "r", "--identity", "sam", code=1)
    (request,) = report("show", "r")["approvals"]
    cli("approve", "r", "approval", "--digest", request["digest"], "--identity", "tester")
    assert client.run("r").result(PATIENCE) == order
