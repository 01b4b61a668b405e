"""What ties the provider's answer to the browser that asked.

No server keeps anything between the two. The state, the nonce and the PKCE verifier are derived from the secret in the
browser's cookie, so the answer may reach any server, and is of no use in another browser.
"""

import secrets
from typing import NamedTuple

from ledgerwork.interfaces.console import cookies


class Attempt(NamedTuple):
    state: str
    nonce: str
    verifier: str


def begin(secret: str) -> Attempt:
    return _derive(secret, secrets.token_hex(16))


def resume(secret: str, state: str) -> Attempt | None:
    """None unless the state was made for the browser that has this secret."""
    attempt = _derive(secret, state.partition(".")[0])
    return attempt if secret and secrets.compare_digest(state.encode(), attempt.state.encode()) else None


def _derive(secret: str, salt: str) -> Attempt:
    state, nonce, verifier = (cookies.proof(secret, f"{use} {salt}") for use in Attempt._fields)
    return Attempt(f"{salt}.{state}", nonce, verifier)
