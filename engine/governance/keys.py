"""Adding a person's public key to the profile, and removing one."""

from base64 import b64encode
from collections.abc import Iterable
from hashlib import sha256

from ledgerwork.core.errors import NotFound, Refused, suggest
from ledgerwork.core.governance.profile import Key, Profile
from ledgerwork.core.governance.sources import shortened
from ledgerwork.engine.governance.ledger import Ledger


def add(ledger: Ledger, identity: str, public_key: bytes) -> str:
    """Returns the key's id. Adding a key again changes nothing."""
    ledger.hold()
    keys = ledger.profile.keys.values()
    if listed := next((key for key in keys if key.public_key == public_key), None):
        if listed.identity != identity:
            raise Refused(f"That key belongs to {listed.identity!r}. Each person needs a key of their own.")
        return listed.key_id
    key_id = shortened(f"{identity}-{sha256(public_key).hexdigest()[:8]}")
    _set(ledger, [*keys, Key(key_id, identity, public_key)])
    return key_id


def remove(ledger: Ledger, key_id: str) -> None:
    """What the key has signed until now still counts."""
    ledger.hold()
    keys = ledger.profile.keys
    if key_id not in keys:
        raise NotFound(f"The profile has no key {key_id!r}.{suggest(key_id, keys)}")
    _set(ledger, [key for key in keys.values() if key.key_id != key_id])


def _set(ledger: Ledger, keys: Iterable[Key]) -> None:
    document = ledger.profile.document
    document["extensions"]["keys"] = [
        {"key_id": key.key_id, "identity": key.identity, "public_key": b64encode(key.public_key).decode()}
        for key in keys
    ]
    ledger.set_profile(Profile(document))
