"""The command that makes a signing key."""

from pathlib import Path
from typing import Annotated

from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.command import AsJson, argument
from ledgerwork.store.signing_keys import make_key, public_path


def keygen(file: Annotated[Path, argument("FILE", "Where the private key goes.")], as_json: AsJson = False) -> None:
    """Neither file is ever overwritten. It needs no database."""
    signer = make_key(file)
    output.report(
        as_json,
        {"key_id": signer.key_id, "public_key": signer.public_key},
        f"The private key is in {file}. Keep it secret.",
        f"The public key is in {public_path(file)}. Give it to whoever checks what you sign.",
    )
