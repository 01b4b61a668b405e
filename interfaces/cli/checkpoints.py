"""The command that makes a checkpoint."""

from pathlib import Path
from typing import Annotated

from ledgerwork.engine.operations import checkpoints
from ledgerwork.interfaces.cli import output
from ledgerwork.interfaces.cli.command import AsJson, Site, command, option
from ledgerwork.store.signing_keys import read_signer


@command
def checkpoint(
    site: Site,
    key: Annotated[Path, option("FILE", "The private key to sign with, from `keygen`.")],
    as_json: AsJson = False,
) -> None:
    """It is one line of JSON. `audit --against` and `verify --against` check that history still matches it."""
    signer = read_signer(key)
    made = checkpoints.checkpoint(site.engine, signer)
    output.say(made.to_json())
    if not as_json:
        output.note(f"That is checkpoint {made.number}. Send it to your auditor, or keep it outside the database.")
