"""Commands that take evidence in, write it out, and judge it without a database."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ledgerwork import governance
from ledgerwork.core.errors import InvalidValue, StreamError
from ledgerwork.core.governance import Profile, Reading
from ledgerwork.core.governance.canonical import byte_digest
from ledgerwork.core.governance.drafts import BOOKKEEPING
from ledgerwork.core.governance.profile import lookalikes
from ledgerwork.core.governance.sources import Source
from ledgerwork.core.json_output import as_ascii, exact_json, spaced
from ledgerwork.governance import MANIFEST, PROFILE_FILE
from ledgerwork.interfaces.cli import output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, argument, command, flag, option
from ledgerwork.interfaces.cli.json_arguments import read_json
from ledgerwork.interfaces.cli.output import count
from ledgerwork.interfaces.cli.work import Risk, Role, conclude
from ledgerwork.projections import evidence
from ledgerwork.store.connections.session import Session
from ledgerwork.store.connections.settings import find_identity

_Folder = Annotated[Path, typer.Argument(metavar="DIR")]
_MOST_ROWS = 100


@command
def publish(
    site: Site,
    type: Annotated[str, argument("TYPE", "Such as TASK, REPORT, ISSUE or TRANSITION.")],
    body: Annotated[str | None, argument("BODY", "JSON, @FILE, or -. Default: null.")] = None,
    work: Annotated[str | None, option("WORK", "Default: a new work item.", "--work")] = None,
    action: Annotated[str | None, option("NAME", "Move the work by this action.")] = None,
    ref: Annotated[list[str] | None, option("RELATION=ID", "A reference. Repeatable.")] = None,
    risk: Risk = None,
    role: Role = None,
    id: Annotated[str | None, option("OBJECT", "Publishing it again changes nothing.")] = None,
    as_json: AsJson = False,
) -> None:
    references = [each.partition("=")[::2] for each in ref or ()]
    if not all(relation and target for relation, target in references):
        raise InvalidValue("Write each --ref as RELATION=ID, such as depends_on=task-1.")
    given = read_json(body, "The body")
    published = site.client.publish(
        type, given, work, role=role, action=action, references=references, risk=risk, id=id
    )
    conclude(site, published, work, as_json)


@command
def ingest(site: Site, folder: _Folder, as_json: AsJson = False) -> None:
    sources = list(governance.load_sources(folder))
    done = site.client.ingest(sources)
    output.report(as_json, done, f"Stored {count(done.stored, 'source')}; {done.known:,} had been stored before.")


@command
def export(site: Site, folder: _Folder, as_json: AsJson = False) -> None:
    reading, losses = _export(site, folder)
    sources, digest = len(reading.sources), _digest(reading)
    result = {"folder": str(folder), "sources": sources, "reading_digest": digest, "lost": [*map(str, losses)]}
    wrote = f"Wrote {count(sources, 'source')} and the profile to {folder}."
    output.report(as_json, result, wrote, f"Their reading has the digest {digest}.")
    for loss in losses:
        output.note(f"Left out: {loss} Run `ledgerwork audit`.")
    raise typer.Exit(1 if losses else 0)


def _export(site: Site, folder: Path) -> tuple[Reading, list[StreamError]]:
    """Write every source and the profile as they are at one moment, for `load_sources` to read under the same ids.

    It gives the reading of what was written, and the sources that the log no longer holds as they were stored.
    A source id may be anything, and may have several versions, so files are named by number.
    """
    engine = site.engine

    def write(session: Session) -> tuple[Reading, list[StreamError]]:
        survey, names, losses = evidence.survey(engine.loader(session)), {}, list[StreamError]()

        def written(stored: evidence.Stored) -> Source:
            name = f"sources/{stored.number // 1000:04d}/{stored.number:07d}.json"
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(stored.source.data)
            names[name] = stored.source.id
            return stored.source

        folder.mkdir(parents=True, exist_ok=True)
        (folder / MANIFEST).write_bytes(b"")  # an empty manifest marks the export as incomplete
        (folder / PROFILE_FILE).write_bytes(survey.profile.to_json())
        reading = governance.read(map(written, evidence.scan(session, survey, losses)), survey.profile)
        (folder / MANIFEST).write_text(as_ascii(spaced(exact_json({"source_ids": names}), 1)) + "\n", "ascii")
        return reading, losses

    try:
        if folder.exists() and any(folder.iterdir()):
            raise InvalidValue(f"{folder} is not empty. Export into a new folder.")
        return engine.read(write, snapshot=True)
    except OSError as error:
        raise InvalidValue(f"The export cannot be written to {folder}: {error.strerror}.") from None


@command
def read(
    site: Site,
    folder: _Folder,
    profile: Annotated[Path | None, option("FILE", "Default: DIR/profile.json, else the built-in one.")] = None,
    admin: Annotated[str | None, option("NAME", "The built-in one's admin. Default: you.")] = None,
    as_json: Annotated[bool, flag("--json", "Print the canonical result, byte for byte.")] = False,
) -> None:
    if profile is None and any((folder / name).exists() for name in (PROFILE_FILE, MANIFEST)):
        profile = folder / PROFILE_FILE
    if profile and admin:
        raise InvalidValue(f"--admin is for the built-in profile, and {profile} is in use.")
    rules = load_profile(profile) if profile else governance.Profile.builtin(find_identity(admin or site.identity))
    reading = governance.read(governance.load_sources(folder, but=profile), rules)
    if as_json:
        sys.stdout.buffer.write(reading.to_json())
        sys.stdout.buffer.flush()
    else:
        _print_reading(reading)
    raise typer.Exit(0 if reading.standing == "valid" else 1)


def load_profile(file: Path) -> Profile:
    profile = governance.Profile.load(file)
    for remark in lookalikes(profile):
        output.note(remark)
    return profile


def _digest(reading: Reading) -> str:
    return byte_digest(reading.to_json())


def _print_reading(reading: Reading) -> None:
    profile, nodes = reading.profile, reading.nodes
    judged = f"{count(len(reading.sources), 'source')} with {count(len(reading.records), 'object')}"
    output.say(
        f"Read {judged}, by the profile {profile.id} {profile.version}. The worst standing is {reading.standing}."
    )
    output.say(f"The reading has the digest {_digest(reading)}.")
    works = [
        (id, work.state, work.acceptance, work.standing)
        for id, work in sorted(reading.works.items())
        if not (work.carrier_id and nodes[work.carrier_id].node.type in BOOKKEEPING)
    ]
    findings = [(each.severity, each.code, each.source_id, each.detail) for each in reading.findings]
    tables.table(("id", "state", "acceptance", "standing"), works[:_MOST_ROWS], "Work")
    tables.table(("severity", "code", "source", "detail"), findings[:_MOST_ROWS], "Findings")
    if max(len(works), len(findings)) > _MOST_ROWS:
        output.note(f"Each table stops at {_MOST_ROWS} rows. --json has everything.")
