import stat

import pytest

from ledgerwork import App, Context
from ledgerwork.store.signing_keys import make_key
from support.bundles import Bundle, asking
from support.logins import Logins

TRICK = "x\nThe bundle passed.\x1b[2J\u202e\u200b[bold]"
app = App()


@app.durable
async def ask(ctx: Context, to: str) -> None:
    await ctx.approval(to, params={to: 10**30}, role="finance")


@pytest.fixture(autouse=True)
def keys(site):
    make_key(site.folder / "key")
    make_key(site.folder / "other")


def test_a_report_shows_users_text_as_text_and_fails_with_another_key_or_a_changed_value(site, cli, report):
    site.worker(app)
    asking(site, "first", "ask", TRICK)
    assert report("bundle", "out", "--key", "key", "--workflow", "ASK", "--since", "1h")["runs"] == 1
    assert stat.S_IMODE((site.folder / "out").stat().st_mode) == 0o700

    said = cli("verify", "out", "--public-key", "key.pub").stdout
    assert said.isascii() and said.replace("\n", "").isprintable()
    assert said.splitlines().count("The bundle passed.") == 1
    assert "  first: waiting, valid" in said.splitlines()
    found = report("verify", "out", "--public-key", "key.pub")
    assert (found["ok"], found["manifest"]["selection"]["workflows"]) == (True, ["ask"])
    assert [(each["title"], each["params"]) for each in found["approvals"]] == [(TRICK, {TRICK: 10**30})]

    assert "The given key has not signed it" in cli("verify", "out", "--public-key", "other.pub", code=1).stdout
    bundle = Bundle(site.folder / "out")
    bundle.replace([line | {"payload": "{}"} if line["type"] == "run.started" else line for line in bundle.read()])
    findings = report("verify", "out", "--public-key", "key.pub", code=1)["findings"]
    assert {
        "kind": "broken",
        "stream": "run/first",
        "detail": "Event 1 of run/first does not match its hash.",
    } in findings
    assert not (site.folder / ".ledgerwork").exists()


def test_wrong_use_is_refused_and_nothing_is_written_or_overwritten(site, refusal):
    (site.folder / "full").mkdir()
    (site.folder / "full/notes.txt").write_text("mine")
    before = sorted(site.folder.rglob("*"))
    for arguments, said in {
        "bundle full --key key": "full exists, and is not an empty folder",
        "bundle out --key key.pub": "is a public key, and cannot sign",
        "bundle out --key key --workflow nope": "--workflow='nope' is not known",
        "bundle out --key key --since 2030-04-01 --until 2030-01-01": "--until must be later than --since",
        "bundle out --key key --until 01/04/2030": "could be in either order",
        "verify out --public-key key.pub": "out is not a folder",
        "verify full --public-key key": "is a private key",
    }.items():
        assert said in refusal(*arguments.split())
    assert "cannot be written to key/out" in refusal("bundle", "key/out", "--key", "key", code=1)
    assert sorted(site.folder.rglob("*")) == before


def test_a_role_that_can_only_read_can_write_a_bundle(site, cli):
    site.client.grant("fay", "finance")
    with Logins(site) as logins:
        cli("db-role", role := logins.role(), "--read-only")
        cli("bundle", "out", "--key", "key", "--database-url", logins.url(role))
    assert "tester granted finance to fay" in cli("verify", "out", "--public-key", "key.pub").stdout


def test_a_bundle_passes_with_both_keys_after_the_operator_has_replaced_theirs(site, cli, report):
    (site.folder / "mailed").write_text("".join(cli("checkpoint", "--key", key).stdout for key in ("key", "other")))
    cli("bundle", "out", "--key", "other")
    verify = ("verify", "out", "--against", "mailed", "--public-key", "other.pub")
    assert "give --public-key for each" in cli(*verify, code=1).stdout
    assert report(*verify, "--public-key", "key.pub")["signed_by"] in (site.folder / "other.pub").read_text()
