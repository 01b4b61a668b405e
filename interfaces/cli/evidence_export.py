"""Exports the evidence as a folder that `load_sources` reads back under the same source ids."""

from dataclasses import dataclass
from pathlib import Path

from ledgerwork.api.client.client import Client
from ledgerwork.api.client.internal import engine_of
from ledgerwork.core.errors import InvalidValue, StreamError
from ledgerwork.core.governance import Reading, read
from ledgerwork.core.governance.sources import Source
from ledgerwork.core.json_output import as_ascii, exact_json, spaced
from ledgerwork.governance import MANIFEST, PROFILE_FILE
from ledgerwork.projections import evidence
from ledgerwork.store.connections.session import Session


@dataclass(frozen=True)
class Export:
    reading: Reading
    losses: list[StreamError]  # sources that the log no longer holds as they were stored


def export(client: Client, folder: Path) -> Export:
    """Write every source and the profile as they are at one moment, and judge what was written.

    A source id may be anything, and may have several versions, so files are named by number.
    """

    def write(session: Session) -> Export:
        survey, names, losses = evidence.survey(engine_of(client).loader(session)), {}, list[StreamError]()

        def written(stored: evidence.Stored) -> Source:
            name = f"sources/{stored.number // 1000:04d}/{stored.number:07d}.json"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(stored.source.data)
            names[name] = stored.source.id
            return stored.source

        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).write_bytes(b"")  # an empty manifest marks the export as incomplete
        (folder / PROFILE_FILE).write_bytes(survey.profile.to_json())
        reading = read(map(written, evidence.scan(session, survey, losses)), survey.profile)
        (folder / MANIFEST).write_text(as_ascii(spaced(exact_json({"source_ids": names}), 1)) + "\n", "ascii")
        return Export(reading, losses)

    try:
        if folder.exists() and any(folder.iterdir()):
            raise InvalidValue(f"{folder} is not empty. Export into a new folder.")
        return engine_of(client).read(write, snapshot=True)
    except OSError as error:
        raise InvalidValue(f"The export cannot be written to {folder}: {error.strerror}.") from None
