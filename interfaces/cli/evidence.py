"""Commands that take evidence in, write it out, and judge it without a database."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ledgerwork import governance
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.governance import Profile, Reading
from ledgerwork.core.governance.canonical import byte_digest
from ledgerwork.core.governance.drafts import BOOKKEEPING
from ledgerwork.core.governance.profile import lookalikes
from ledgerwork.interfaces.cli import evidence_export, output, tables
from ledgerwork.interfaces.cli.command import AsJson, Site, argument, command, flag, option
from ledgerwork.interfaces.cli.json_arguments import read_json
from ledgerwork.interfaces.cli.output import count
from ledgerwork.interfaces.cli.work import Risk, Role, conclude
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
    done = evidence_export.export(site.client, folder)
    sources, digest = len(done.reading.sources), _digest(done.reading)
    if as_json:
        lost = [str(loss) for loss in done.losses]
        output.print_json({"folder": str(folder), "sources": sources, "reading_digest": digest, "lost": lost})
    else:
        output.say(f"Wrote {count(sources, 'source')} and the profile to {folder}.")
        output.say(f"Their reading has the digest {digest}.")
    for loss in done.losses:
        output.note(f"Left out: {loss} Run `ledgerwork audit`.")
    raise typer.Exit(1 if done.losses else 0)


@command
def read(
    site: Site,
    folder: _Folder,
    profile: Annotated[Path | None, option("FILE", "Default: DIR/profile.json, else the built-in one.")] = None,
    admin: Annotated[str | None, option("NAME", "The built-in one's admin. Default: you.")] = None,
    as_json: Annotated[bool, flag("--json", "Print the canonical result, byte for byte.")] = False,
) -> None:
    if profile is None and any((folder / name).exists() for name in (governance.PROFILE_FILE, governance.MANIFEST)):
        profile = folder / governance.PROFILE_FILE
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
