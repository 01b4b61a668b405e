"""Signed approvals of the shop's payouts, under roles that are not the owner's."""

import pytest

from ledgerwork import Client, Unproved
from ledgerwork.store.signing_keys import make_key, read_signer
from support.logins import with_keys
from support.served import proofs_of
from support.waiting import PATIENCE, reaches


def approve_with_signatures(site, url_of, name):
    """Fay signs with her key on a worker's role, and a server vouches for Vic. `set_up_signatures` comes first."""
    for identity, role in (("fay", "worker"), ("vic", "server")):
        signer = read_signer(site.folder / f"{role}.key")
        run = site.client.start("payout", identity, id=f"{name}-{identity}")
        reaches(run, "waiting")
        with Client(url_of(role), identity, signer=signer) as client:
            with Client(url_of(role), identity) as unsigned, pytest.raises(Unproved):
                unsigned.run(run.id).approve("approval")
            client.run(run.id).approve("approval", note="é\U0001f600\\")
        assert run.result(PATIENCE) == identity
    assert [proofs_of(site, identity)[-1][1].partition("/")[0] for identity in ("fay", "vic")] == ["key", "server"]


def set_up_signatures(site):
    keys = {role: make_key(site.folder / f"{role}.key") for role in ("worker", "server")}
    site.client.set_profile(with_keys(site.client.profile(), fay=keys["worker"]))
    for identity in ("fay", "vic"):
        site.client.grant(identity, "finance")
    for terms in (["worker"], ["server", "--vouch", "server.key.pub"]):
        assert site.cli("db-role", *terms).returncode == 0
