"""The signature check inside Postgres agrees with the `cryptography` library."""

import random
from base64 import b64decode, b64encode

from ledgerwork.core.governance.signatures import Signer, verifies

ORDER = 2**252 + 27742317777372353535851937790883648493


def flipped(chance, data):
    return (int.from_bytes(data) ^ 1 << chance.randrange(8 * len(data))).to_bytes(len(data))


def cases(chance):
    signer, message = Signer("k", chance.randbytes(32)), chance.randbytes(chance.randrange(100)).hex()
    key, signature = b64decode(signer.public_key), b64decode(signer.sign(message))
    r, s = signature[:32], signature[32:]
    yield key, signature, message
    yield chance.choice(
        [
            (key, signature, message + "0"),
            (flipped(chance, key), signature, message),
            (key, flipped(chance, r) + s, message),
            (key, r + flipped(chance, s), message),
            (key, r + (int.from_bytes(s, "little") + ORDER).to_bytes(32, "little"), message),
            (key, (1).to_bytes(32, "little") + bytes(32), message),
            (key, b"\xff" * 32 + s, message),
            (key, signature[:-1], message),
            (key[:-1], signature, message),
        ]
    )


def test_postgres_takes_exactly_the_signatures_that_the_library_takes(site):
    chance = random.Random(8032)
    tried = [case for _ in range(60) for case in cases(chance)]
    found = [site.sql("SELECT ed25519_verifies(%s, %s, %s)", k, s, m.encode())[0][0] for k, s, m in tried]
    assert found == [verifies(k, b64encode(s).decode(), m) for k, s, m in tried] == [True, False] * 60
