"""Whatever is changed in a bundle fails it, and the finding names the run."""

import json

import pytest

EVENTS, HEADS = ("file", "events.jsonl"), ("file", "manifest-heads.jsonl")


def event(lines, run, type):
    return next(line for line in lines if (line["stream"], line["type"]) == (f"run/{run}", type))


def without(lines, stream):
    return [line for line in lines if line["stream"] != stream]


def details(bundle, stream):
    return " ".join(finding.detail for finding in bundle.check().findings if finding.name == stream)


@pytest.mark.parametrize("values", [True, False])
def test_an_untouched_bundle_passes_and_says_who_approved_what(copy, values):
    report = copy(values).check()
    assert (report.findings, report.acknowledged) == ([], [])
    said = [
        (a.run, a.outcome, a.role, a.requested_by, a.decided_by, a.proof and a.proof.method) for a in report.approvals
    ]
    assert said == [
        ("signed", "approved", "finance", "tester", "fay", "key"),
        ("unsigned", "approved", "finance", "tester", "gil", "owner"),  # though the role has since been revoked
        ("waiting", "undecided", "finance", "tester", None, None),
    ]
    shown = ('"Refund?"', '{"to":"Birchall"}', '"note on Birchall"') if values else (None, None, None)
    assert (report.approvals[1].title, report.approvals[1].params, report.approvals[1].note) == shown
    assert [act.what for act in report.acts if act.stream.startswith("source/")] == [
        "granted finance to fay",
        "granted finance to gil",
        "revoked finance from gil",
    ]
    assert "has keys of fay (fay-1)" in [act.what for act in report.acts if act.stream == "profile"][-1]
    assert "Decisions with no signature, which the database's owner could have written: 1." in report.notes


@pytest.mark.parametrize("rechained", [False, True])
def test_a_changed_value_is_named(bundle, rechained):
    lines = bundle.read()
    event(lines, "unsigned", "effect.confirmed")["payload"] = '"paid EVIL"'
    bundle.rechain(lines) if rechained else bundle.replace(lines)
    assert bundle.found() == {("broken", "run/unsigned"), EVENTS}
    assert ("has been rewritten" if rechained else "does not match its hash") in details(bundle, "run/unsigned")


@pytest.mark.parametrize("values", [True, False])
def test_a_cut_tail_and_a_run_that_is_left_out_are_named(copy, values):
    lines = (bundle := copy(values)).read()
    lines.remove(event(lines, "signed", "run.succeeded"))
    bundle.replace(without(lines, "run/batch"))
    assert bundle.found() == {("broken", "run/signed"), ("missing", "run/batch"), EVENTS}
    assert "has been cut short" in details(bundle, "run/signed")
    assert {run.id: run.standing for run in bundle.check().runs}["signed"] == "unverified"


def test_the_heads_cannot_be_changed_to_match(bundle):
    bundle.replace(without(bundle.read(), "run/batch"))
    bundle.replace(without(bundle.read(HEADS[1]), "run/batch"), HEADS[1])
    assert bundle.found() == {EVENTS, HEADS}


@pytest.mark.parametrize("field", ["erased", "withheld"])
def test_a_value_cannot_be_passed_off_as_erased_or_withheld(copy, field):
    digest = event(copy(False).read(), "unsigned", "effect.confirmed")["withheld"]
    lines = (bundle := copy()).read()
    hidden = event(lines, "unsigned", "effect.confirmed")
    del hidden["payload"], hidden["salt"]
    hidden[field] = digest
    bundle.replace(lines)
    assert bundle.found() == {("broken", "run/unsigned"), EVENTS}


def test_a_run_whose_values_the_operator_withholds_is_named(copy):
    bare = [line for line in copy(False).read() if line["stream"] == "run/unsigned"]
    lines = without((bundle := copy()).read(), "run/unsigned") + bare
    bundle.rewrite(sorted(lines, key=lambda line: line["stream"]))
    report = bundle.check()
    assert (report.findings, [run.id for run in report.runs if run.withheld]) == ([], ["unsigned"])
    assert any("the operator can withhold any" in note for note in report.notes)


def test_a_run_that_is_added_or_moved_is_named(bundle):
    lines = bundle.read()
    twin = [line | {"stream": "run/zz"} for line in lines if line["stream"] == "run/batch"]
    bundle.replace([*lines[:5], *twin, *lines[5:]])
    assert ("unlisted", "run/zz") in bundle.found()
    bundle.replace([*without(lines, "run/batch"), *(line for line in lines if line["stream"] == "run/batch")])
    assert bundle.found() == {("file", "run/batch"), EVENTS}


def test_a_child_that_the_operator_leaves_out_is_named(bundle):
    child = json.loads(event(bundle.read(), "signed", "child.called")["data"])["child"]
    bundle.rewrite(without(bundle.read(), f"run/{child}"))
    assert bundle.found() == {("missing", f"run/{child}")}


def test_a_history_that_is_signed_again_must_still_keep_the_laws(bundle):
    lines = bundle.read()
    started = event(lines, "batch", "attempt.started")
    started["data"] = json.dumps(json.loads(started["data"]) | {"lease_ms": 0})
    bundle.rewrite(lines)
    assert bundle.found() == {("law", "run/batch")}


def _other_parameters(lines):
    request = event(lines, "unsigned", "approval.requested")
    request["payload"] = request["payload"].replace("Birchall", "Innocent")


def _source_with(lines, text):
    return next(line for line in lines if line["stream"].startswith("source/") and text in line["payload"])


def _decided_by(run, actor):
    return lambda lines: event(lines, run, "approval.decided").update(actor=actor)


def _another_decision(lines):
    event(lines, "unsigned", "approval.decided")["refs"] = event(lines, "signed", "approval.decided")["refs"]


FORGERIES = {
    "other parameters": ("unsigned", _other_parameters, "shows other parameters"),
    "in the name of someone with a key": ("unsigned", _decided_by("unsigned", "fay"), "'fay' has a key"),
    "in another's name": ("unsigned", _decided_by("unsigned", "hal"), "is another person's"),
    "by the starter": ("unsigned", _decided_by("unsigned", "tester"), "whoever asks for an approval does not give it"),
    "with another run's decision": ("unsigned", _another_decision, "about something else"),
    "with no decision": ("unsigned", lambda ls: ls.remove(_source_with(ls, "unsigned")), "has no proved DECISION"),
    "with no grant": ("unsigned", lambda ls: ls.remove(_source_with(ls, "gil")), "did not hold the role 'finance'"),
    "after other history": ("signed", lambda ls: event(ls, "signed", "run.started").update(payload="{}"), "signature"),
}


@pytest.mark.parametrize(("run", "forge", "said"), FORGERIES.values(), ids=FORGERIES)
def test_a_forged_approval_does_not_count_though_the_operator_signs_it(bundle, run, forge, said):
    forge(lines := bundle.read())
    bundle.rewrite(lines)
    assert {name for _, name in bundle.found()} == {f"run/{run}"}
    assert said in details(bundle, f"run/{run}")
    assert [each.run for each in bundle.check().approvals if said in " ".join(each.problems)] == [run]


def test_a_grant_in_the_name_of_someone_who_was_not_proved_gives_no_role(bundle):
    grant = _source_with(lines := bundle.read(), "gil")
    grant["refs"] = '[{"relation":"proved_by","target":"none/worker"}]'
    bundle.rewrite(lines)
    assert bundle.found() == {("unproved", grant["stream"]), ("unproved", "run/unsigned")}
