"""Postgres roles of a test's own, and raw INSERTs that are made with them."""

import os
import re
import uuid
from contextlib import ExitStack

import msgspec
import psycopg

from ledgerwork import Client
from ledgerwork.core.events import chain, proofs
from ledgerwork.core.events.chain import Head
from ledgerwork.core.events.model import Event, Reference
from ledgerwork.core.events.proofs import DatabaseRoleSet
from ledgerwork.core.governance import Profile, Signer
from ledgerwork.engine.operations import database_roles
from ledgerwork.store import installation, log

_INSERT = """INSERT INTO "{}".events
    (stream, seq, at, type, version, actor, refs, data, payload, salt, erased_digest, hash)
    VALUES (%s, %s, timestamptz 'epoch' + %s * interval '1 microsecond', %s, %s, %s, %s, %s, %s, %s, %s, %s)"""


def new_key(key_id="key"):
    return Signer(key_id, os.urandom(32))


def public_bytes(signer):
    return msgspec.convert(signer.public_key, bytes)


def with_keys(profile, **signers):
    document = profile.document
    keys = [{"key_id": s.key_id, "identity": who, "public_key": s.public_key} for who, s in signers.items()]
    document["extensions"]["keys"] = keys
    return Profile(document)


class Logins(ExitStack):
    """Roles are dropped at the end, since the whole server shares them."""

    def __init__(self, site):
        super().__init__()
        self._site = site

    def role(self, identity=None, vouches_with=None):
        name = f"role_{uuid.uuid4().hex[:12]}"
        terms = DatabaseRoleSet(name, identity, vouches_with and public_bytes(vouches_with))
        self._site.engine.transact(lambda tx: database_roles.provide(tx, terms))
        self._site.sql(f"ALTER ROLE {name} PASSWORD '{name}'")
        self.callback(self._site.sql, f"DROP OWNED BY {name}; DROP ROLE {name}")
        return name

    def url(self, role):
        return re.sub(r"//([^@/]*@)?", f"//{role}:{role}@", self._site.url, count=1) if role else self._site.url

    def client(self, role, identity, signer=None):
        return self.enter_context(Client(self.url(role), identity, schema=self._site.schema, signer=signer))

    def sealed(self, stream, fact, actor, proof=None, signer=None, payload=None, installation_id=None, **refs):
        """The record that would come next in the stream, with a correct hash."""
        records, now, ours = self._site.engine.read(
            lambda s: (log.read(s, {stream: 0}).get(stream), log.now(s), installation.read(s))
        )
        head = records[-1].head if records else Head()
        event = Event(fact, now, actor, payload, tuple(Reference(*each) for each in refs.items()))
        if proof is None:
            return chain.seal(stream, head, event, os.urandom(16))
        return proofs.seal(stream, head, event, os.urandom(16), proof, signer, installation_id or ours)

    def insert(self, role, record, before=""):
        """Returns whether Postgres has taken it. With no role, it is the owner's."""
        with psycopg.connect(self.url(role)) as connection:
            connection.execute(before)
            try:
                connection.execute(_INSERT.format(self._site.schema), record)
            except psycopg.errors.InsufficientPrivilege as error:
                assert "An act must be proved" in str(error)
                return False
        return True
