"""Ed25519 over an object's declared digest. Keys and signatures are raw bytes in standard base64."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field

from ledgerwork.core.errors import InvalidValue

ALGORITHM = "ed25519"
KEY_BYTES = 32


@dataclass(frozen=True)
class Signer:
    """A private key, as its 32-byte seed, and the id that the profile lists its public half under."""

    key_id: str
    seed: bytes = field(repr=False)

    def __post_init__(self) -> None:
        if len(self.seed) != KEY_BYTES:
            raise InvalidValue(f"An Ed25519 seed has {KEY_BYTES} bytes, and this one has {len(self.seed)}.")

    @property
    def public_key(self) -> str:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return b64encode(Ed25519PrivateKey.from_private_bytes(self.seed).public_key().public_bytes_raw()).decode()

    def sign(self, digest: str) -> str:
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

        return b64encode(Ed25519PrivateKey.from_private_bytes(self.seed).sign(digest.encode())).decode()


def verifies(public_key: bytes, signature: str, digest: str) -> bool:
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(b64decode(signature, validate=True), digest.encode())
    except (InvalidSignature, ValueError):
        return False
    return True
