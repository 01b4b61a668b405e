"""A fork has a person's approval only for what they approved, whoever writes the fork's events."""

import re

import pytest
from pydantic import SecretStr

from ledgerwork import App, Context
from ledgerwork.core.events import chain
from ledgerwork.core.runs.state.approvals import params_digest
from ledgerwork.engine.operations.audit import audit
from ledgerwork.store import log
from support.bundles import write
from support.logins import Logins
from support.waiting import PATIENCE, until

app = App()


@app.step
def act(order: dict) -> int:
    return order["cents"]


@app.durable
async def function(ctx: Context) -> int:
    approved = await ctx.approval("Pay?", params={"cents": 5, "rate": 1.0, "pin": SecretStr("é")}, role="finance")
    return await ctx.step(act, order=approved.params)


@app.workflow
def graph(flow):
    return flow.step(act, order=flow.approval("Pay?", params={"cents": 5, "rate": 1.0}, role="finance"))


@pytest.fixture
def logins(site):
    with Logins(site) as logins:
        yield logins


@pytest.fixture(params=[function, graph], ids=lambda workflow: workflow.name)
def role(site, logins, request):
    """A worker's role. With it, the approved run `a` has been forked as `b`, and that as `c`."""
    role, worker = logins.role(), site.worker(app)
    site.client.grant("kim", "finance")
    client = logins.client(role, "eve")
    client.start(request.param, id="a")
    until(client.inbox)
    logins.client(None, "kim").run("a").approve("approval")
    for old, new in ("ab", "bc"):
        client.run(old).result(PATIENCE)
        assert client.run(old).fork("act", id=new).result(PATIENCE) == 5
    site.stop(worker)
    return role


def copy_of_the_fork(site, *changes, version=2, earlier=0):
    """The first two events of `b`, as those of a run `x`, with correct hashes."""
    previous, copies = b"", []
    for record in site.engine.read(lambda session: log.read(session, {"run/b": 0}, last=2))["run/b"]:
        record = record._replace(stream="run/x", at=record.at - earlier)
        for old, new in changes:
            fields = {name: getattr(record, name) for name in ("refs", "data", "payload")}
            record = record._replace(**{name: text and text.replace(old, new) for name, text in fields.items()})
        if record.seq == 2 and version == 1:
            record = record._replace(version=1, data=re.sub(r'"approval":{.*?},', "", record.data))
        copies.append(record._replace(hash=(previous := chain.hash_of(record, previous))))
    assert copies[1].type == "step.inherited"
    return copies


MORE = ('"cents":5', '"cents":999')


def other_digest(site):
    [(digest,)] = site.sql("SELECT digest FROM approvals")
    [(params,)] = site.sql(
        "SELECT coalesce(payload->'params', payload)::text FROM events WHERE (stream, seq) = ('run/b', 2)"
    )
    return digest, params_digest(params.replace(*MORE).encode())


def test_postgres_refuses_an_inherited_approval_that_the_old_run_lacks(site, logins, role):
    site.audited = False
    started, honest = copy_of_the_fork(site)
    assert logins.insert(role, started)
    forged = [copy_of_the_fork(site, MORE, other_digest(site))[1], copy_of_the_fork(site, MORE, version=1)[1]]
    forged += [copy_of_the_fork(site, ('"kim"', '"lee"'))[1]] if "kim" in honest.data else []
    assert [logins.insert(role, each) for each in forged] == [False] * len(forged)
    assert logins.insert(role, honest)
    other = [each._replace(stream="run/y") for each in copy_of_the_fork(site, ('"workflow":"', '"workflow":"other'))]
    assert [logins.insert(role, each) for each in other] == [True, False]


def test_a_fork_whose_approval_is_not_the_one_that_it_names_is_quarantined(site, logins, role):
    site.audited = False
    assert all(logins.insert(role, each) for each in copy_of_the_fork(site, MORE))
    [finding] = audit(site.engine).findings
    assert (finding.kind, "only for what was approved" in finding.detail) == ("broken", True)


@pytest.mark.parametrize(("version", "earlier"), [(1, 0), (1, 3600 * 10**6), (2, 0)])
def test_audit_and_verify_find_what_the_owner_has_made_a_fork_inherit(site, logins, role, version, earlier):
    site.audited = False
    assert write(site).check().findings == []
    forged = copy_of_the_fork(site, MORE, other_digest(site), version=version, earlier=earlier)
    if version == 2 and "kim" in forged[1].data:
        forged = copy_of_the_fork(site, ('"kim"', '"lee"'))
    assert all(logins.insert(None, each) for each in forged)
    assert write(site).found() == {("unproved", "run/x")}
    assert [(each.kind, each.stream) for each in audit(site.engine).findings] == [("unproved", "run/x")]
