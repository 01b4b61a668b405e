"""What an auditor finds with a mailed checkpoint, when the operator has the key and can write any bundle."""

import json
import random
import shutil
from base64 import b64decode
from hashlib import sha256

import pytest

from ledgerwork.core.checkpoints import proof
from ledgerwork.core.checkpoints.leaves import Leaf
from ledgerwork.core.checkpoints.merkle import Subtree
from ledgerwork.core.checkpoints.scope import FILE
from ledgerwork.core.durations import from_datetime
from ledgerwork.core.governance import Signer
from ledgerwork.engine.operations.checkpoints import checkpoint
from ledgerwork.store.checkpoints import changes
from ledgerwork.workers.runtime.registration import register
from support.apps.counter import app as counter
from support.bundles import Bundle, write
from support.checkpoints import make, rewrite


@pytest.fixture
def quarter(site, client, monkeypatch):
    """Two checkpoints, and a period with the runs a, b and c. The second has b's end, and c is newer than both."""
    monkeypatch.setattr(changes, "_WAIT_SECONDS", 0)
    register(site.engine, counter, take_back=True)
    for number in range(9):
        client.start("echo", id=f"earlier-{number}")
    client.start("echo", id="a")
    client.start("order", id="unrelated")
    client.start("echo", id="b")
    first = make(site)
    client.run("b").cancel()
    second = make(site)
    client.start("echo", id="c")
    [(since,)] = site.sql("SELECT created_at FROM runs WHERE id = 'a'")
    return first, second, lambda: write(site, since=from_datetime(since), workflows=("echo",))


def found(bundle, *checkpoints):
    return {finding.name: finding.detail for finding in bundle.check(against=checkpoints).findings}


def without(bundle, stream, after=0):
    """The operator drops the stream's later events. Only a checkpoint can show that."""
    bundle.rewrite([line for line in bundle.read() if line["stream"] != stream or line["seq"] <= after])
    assert found(bundle) == {}


def disguise(bundle, stream, how, after=0):
    """He also hides the leaves of those events, in a way that leaves the roots as they are."""
    entries = [proof.decode(line) for line in (bundle.folder / FILE).read_bytes().splitlines()]
    for place, entry in enumerate(entries):
        if isinstance(entry, Leaf) and entry.stream == stream and entry.seq > after:
            entries[place] = entry.sealed() if how == "sealed" else Subtree(0, entry.digest())
    bundle.replace([json.loads(proof.encode(entry)) for entry in entries], FILE)
    bundle.sign()


def test_an_honest_bundle_passes_against_any_of_them_and_names_no_other_run(site, client, quarter):
    first, second, bundle = quarter
    honest = bundle()
    assert [found(honest, *given) for given in ([first], [second], [first, second])] == [{}, {}, {}]
    assert any("compared with checkpoint 2" in note for note in honest.check(against=[second]).notes)
    assert [word for word in ("earlier-", "unrelated", '"order"') if word in honest.text()] == []
    assert sum("tag" in line for line in honest.read(FILE)) < 9  # most of the others are inside subtrees
    (stale := bundle()).replace([], FILE)
    assert stale.found() == {("file", FILE)}
    assert "Ask for a new bundle" in found(honest, make(site))["checkpoint 3"]
    assert "has not signed it" in found(bundle(), checkpoint(site.engine, Signer("other", bytes(32))))["checkpoint 4"]


def test_any_period_of_any_history_passes_and_no_run_can_be_left_out_of_it(site, client):
    chance, runs, mailed = random.Random(1), [], []
    register(site.engine, counter, take_back=True)
    for _ in range(6):
        for _ in range(chance.randrange(8)):
            runs += client.start_many(chance.choice(["echo", "order"]), range(chance.choice([1, 1, 9])))
        for run in chance.sample(runs, min(3, len(runs))):
            run.cancel()
        mailed.append(make(site))
    times = [from_datetime(time) for (time,) in site.sql("SELECT DISTINCT created_at FROM runs ORDER BY 1")]
    for _ in range(8):
        since, until = sorted(chance.sample(times, 2))
        bundle = write(site, since=since, until=until)
        assert found(bundle, chance.choice(mailed)) == found(bundle, *mailed) == {}
        victim = f"run/{chance.choice(sorted(bundle.runs()))}"
        without(bundle, victim)
        disguise(bundle, victim, chance.choice(["sealed", "subtree"]))
        assert found(bundle, mailed[-1]) != {}


def test_history_that_was_rewritten_and_signed_again_is_named(site, quarter):
    first, _, bundle = quarter
    rewrite(site, "run/a")
    site.sql("DELETE FROM run_states")
    later, forged = make(site), bundle()
    assert found(forged) == {}
    for mailed in (first, later):
        assert found(forged, mailed) == {
            "run/a": "run/a has been rewritten: event 1 is not the one that checkpoint 1 has."
        }


def test_checkpoints_that_were_made_again_or_dropped_fail_from_where_they_differ(site, quarter):
    first, second, bundle = quarter
    site.forge("DELETE FROM events WHERE stream = 'run/b' AND seq > 1")
    site.sql("DELETE FROM run_states; DELETE FROM checkpoints WHERE number = 2")
    site.sql("DELETE FROM checkpoint_leaves WHERE position >= %s", first.size)
    assert "has no checkpoint with that number" in found(bundle(), second)["checkpoint 2"]
    make(site)
    assert found(bundle(), first, second).keys() == {"checkpoint 2"}
    site.sql("DELETE FROM checkpoints; DELETE FROM checkpoint_leaves")
    make(site)
    assert "has another checkpoint with that number" in found(bundle(), first)["checkpoint 1"]


@pytest.mark.parametrize(
    ("stream", "after", "how", "name", "detail"),
    [
        ("run/b", 1, None, "run/b", "has been cut short"),
        ("run/b", 1, "sealed", "run/b", "has a head in checkpoint 2 that the bundle does not show"),
        ("run/b", 1, "subtree", "checkpoint 2", "such as a later head of run/a or run/b"),
        ("run/a", 0, None, "run/a", "has been left out"),
        ("run/a", 0, "sealed", "checkpoint 1", "A run that started at"),
        ("run/a", 0, "subtree", "checkpoint 1", "hides heads that may be its own"),
    ],
)
def test_a_cut_tail_or_a_missing_run_shows_however_its_leaves_are_hidden(quarter, stream, after, how, name, detail):
    _, second, bundle = quarter
    without(forged := bundle(), stream, after)
    if how:
        disguise(forged, stream, how, after)
    [(named, said)] = found(forged, second).items()
    assert (named, detail in said) == (name, True)


def test_an_event_that_is_dated_before_a_checkpoint_which_lacks_it_is_named(quarter):
    first, second, bundle = quarter
    forged = bundle()
    forged.rewrite([line | {"at": first.made_at} if line["stream"] == "run/c" else line for line in forged.read()])
    assert found(forged, first) == {}
    assert "Event 1 of run/c is dated" in found(forged, second)["run/c"]


def test_a_revocation_cannot_be_left_out(site, client, quarter):
    client.grant("fay", "executor")
    client.revoke("fay", "executor")
    mailed, forged = make(site), write(site, subject="nobody")
    assert found(forged, mailed) == {}
    [revocation] = [line["stream"] for line in forged.read() if line["stream"][0] == "s" and "REVOC" in line["payload"]]
    without(forged, revocation)
    disguise(forged, revocation, "sealed")
    assert "A revocation has been left out" in found(forged, mailed)["checkpoint 3"]


def test_a_proof_with_any_line_dropped_moved_or_mangled_gives_a_finding(quarter, tmp_path):
    _, second, bundle = quarter
    honest, chance = bundle(), random.Random(2)
    lines, forged = honest.read(FILE), Bundle(shutil.copytree(honest.folder, tmp_path / "forged"))
    for _ in range(150):
        changed, place = [dict(line) for line in lines], chance.randrange(len(lines))
        line, move = changed.pop(place), chance.choice(["drop", "move", "mangle", "mangle"])
        if move == "mangle":
            line[chance.choice(sorted(line))] = chance.choice(
                [None, -1, 61, 2**63, 10**30, "", "ab" * 32, "\ud800", []]
            )
        if move != "drop":
            changed.insert(place if move == "mangle" else chance.randrange(len(lines)), line)
        forged.replace(changed, FILE)
        forged.sign()
        assert bool(found(forged, second)) == (changed != lines), (move, line)


def test_the_manuals_description_is_enough_to_check_a_proof(quarter):
    """This shares no code with the product."""
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    def h(*parts):
        return sha256(b"".join(parts)).digest()

    fields = ["format", "version", "installation", "number", "at", "complete_until", "size", "root", "previous"]
    fields.append("public_key")
    stack, previous, raw = [], "", bytes.fromhex
    for line in quarter[2]().read(FILE):
        if "format" in line:
            text, root = "".join(f"{line[name]}\n" for name in fields).encode(), stack[-1][1]
            Ed25519PublicKey.from_public_bytes(b64decode(line["public_key"])).verify(b64decode(line["signature"]), text)
            for _, left in reversed(stack[:-1]):
                root = h(b"\1", left, root)
            size = sum(2**height for height, _ in stack)
            assert (line["size"], line["root"], line["previous"]) == (size, root.hex(), previous)
            previous = h(text).hex()
            continue
        if stream := line.get("stream"):
            salt, kind = raw(line["salt"]), "".join(stream.partition("/")[:2])
            seal = h(salt, line["seq"].to_bytes(8), raw(line["hash"]))
            line |= {"kind": kind, "tag": h(salt, stream.encode()).hex(), "seal": seal.hex()}
            assert kind != "run/" or line["workflow"] == h(b"echo")[:16].hex()
        if "kind" in line:
            parts = raw(line["tag"] + line["seal"] + line.get("workflow", "00" * 16)), line["started"].to_bytes(8)
            line |= {"height": 0, "hash": h(b"\0", *parts, line["kind"].encode()).hex()}
        stack.append((line["height"], raw(line["hash"])))
        while len(stack) > 1 and stack[-2][0] == stack[-1][0]:
            stack[-2:] = [(stack[-1][0] + 1, h(b"\1", stack[-2][1], stack[-1][1]))]
    assert previous == quarter[1].digest()
