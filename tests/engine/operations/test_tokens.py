import json

import pytest

from ledgerwork.core.errors import InvalidValue, NotFound
from ledgerwork.engine.operations import tokens
from ledgerwork.engine.operations.audit import audit
from support.waiting import until


def test_a_token_is_printed_alone_and_only_its_hash_is_stored(web, site):
    made = site.cli("token", "create", "ada", "--role", "operator", "--identity", "root")
    (token,) = made.stdout.splitlines()
    principal = web.service.authenticate(token)
    assert (principal.identity, principal.role) == ("ada", "operator")
    secret = token.rpartition("_")[2]
    assert secret not in made.stderr
    assert not site.sql("SELECT 1 FROM events e WHERE e::text LIKE %s", f"%{secret}%")

    tokens.revoke(site.engine, token)
    tokens.revoke(site.engine, principal.token_id)
    assert web.service.authenticate(token) is None
    assert tokens.still_active(site.engine, principal.token_id) is None
    on_record = site.sql("SELECT type, actor FROM events WHERE stream LIKE 'token/%' ORDER BY seq")
    assert on_record == [("token.created", "root"), ("token.revoked", "tester")]
    (listed,) = json.loads(site.cli("token", "list", "--json").stdout)
    assert (listed["id"], listed["state"], listed["revoked_by"]) == (principal.token_id, "revoked", "tester")


def test_only_the_whole_token_counts_and_only_until_it_expires(web, site):
    token, brief = web.token("ada", "admin", expires="1h"), web.token("bo", "viewer", expires="1ms")
    until(lambda: web.service.authenticate(brief) is None, "the token to expire")
    assert {info.identity: info.state for info in tokens.listed(site.engine)} == {"ada": "active", "bo": "expired"}
    assert web.service.authenticate(token).may("operator")
    for wrong in ("", token[:-1], token + "0", token[:20] + "0" * 64, token.upper(), "lw_\x00", "é"):
        assert web.service.authenticate(wrong) is None


def test_a_token_whose_record_was_changed_does_not_work(web, site):
    token = web.token("ada", "viewer")
    site.forge("UPDATE events SET data = replace(data::text, 'viewer', 'admin')::json WHERE type = 'token.created'")
    assert [finding.kind for finding in audit(site.engine).findings] == ["broken"]
    assert web.service.authenticate(token) is None


def test_wrong_terms_are_refused_by_name(web, site):
    for role, terms, said in [
        ("opertor", {}, "Did you mean 'operator'"),
        ("worker", {}, "at least one queue"),
        ("admin", {"queues": ["q"]}, "Only a worker"),
        ("admin", {"expires": "soon"}, "not a duration"),
    ]:
        with pytest.raises(InvalidValue, match=said):
            web.token("ada", role, **terms)
    with pytest.raises(NotFound):
        tokens.revoke(site.engine, "0" * 16)
    assert tokens.listed(site.engine) == []


def test_a_callers_client_acts_as_the_caller(web, site):
    web.client_for("ada").work("w").create("A task")
    assert site.sql("SELECT DISTINCT creator FROM objects") == [("ada",)]
    assert site.client.identity == site.engine.actor == "tester"
