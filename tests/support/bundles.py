"""Writing, checking and tampering with evidence bundles."""

import json
from base64 import b64decode, b64encode
from functools import partial
from hashlib import sha256
from itertools import count
from types import SimpleNamespace

from ledgerwork import Client
from ledgerwork.core.bundles import Selection, statement
from ledgerwork.core.governance import Signer
from ledgerwork.engine.operations.bundle import bundle
from ledgerwork.projections.bundles.verifier import verify
from ledgerwork.store.bundles.folder import Folder, creating
from support.waiting import PATIENCE, reaches, until

SIGNER = Signer("operator", bytes(range(32)))
PUBLIC_KEY = b64decode(SIGNER.public_key)
_ENVELOPE = ("stream", "seq", "at", "type", "version", "actor", "refs", "data")
_numbers = count()


def asking(site, id, workflow="payout", to="ACME", **options):
    """A run that waits for its approval."""
    run = site.client.start(workflow, {"to": to}, id=id, **options)
    until(lambda: any(event.type == "approval.requested" for event in run.history()))
    reaches(run, "waiting")
    return run


def paid(site, id, workflow="payout", to="ACME", by="fay", signer=None, **options):
    run = asking(site, id, workflow, to, **options)
    with Client(site.url, by, schema=site.schema, signer=signer) as approver:
        approver.run(id).approve("approval", note=f"note on {to}")
    run.result(PATIENCE)
    return run


def write(site, values=True, **selection):
    folder = site.folder / f"bundle-{next(_numbers)}"
    create = partial(creating, folder)
    bundle(site.engine, create, SIGNER, Selection(**selection), values=values)
    return Bundle(folder)


class Bundle:
    def __init__(self, folder):
        self.folder = folder

    def check(self, against=()):
        """The report, with its lists in memory."""
        with verify(Folder(self.folder), [PUBLIC_KEY], against) as report:
            lists = ("findings", "acknowledged", "runs", "approvals", "acts")
            return SimpleNamespace(**vars(report) | {name: list(getattr(report, name)) for name in lists})

    def found(self):
        """The kind of each finding, and what it names."""
        return {(finding.kind, finding.name) for finding in self.check().findings}

    def runs(self):
        """The ids of its runs. It must verify."""
        report = self.check()
        assert report.findings == []
        return {run.id for run in report.runs}

    def text(self):
        return "".join(path.read_text() for path in self.folder.iterdir())

    def read(self, name="events.jsonl"):
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def replace(self, lines, name="events.jsonl"):
        (self.folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))

    def rechain(self, lines):
        """Store these events, with the hashes that they should have."""
        hashes = {}
        for line in lines:
            digest = b64decode(line.get("erased") or line.get("withheld") or "")
            if "payload" in line:
                digest = sha256(b64decode(line["salt"]) + line["payload"].encode()).digest()
            envelope = "\0".join(str(line[name]) for name in _ENVELOPE).encode()
            hashes[line["stream"]] = sha256(hashes.get(line["stream"], b"") + digest + envelope).digest()
            line["hash"] = b64encode(hashes[line["stream"]]).decode()
        self.replace(lines)

    def rewrite(self, lines):
        """Do all that the operator can: recompute the chains and the heads, and sign again."""
        self.rechain(lines)
        heads = {}
        for line in lines:
            withheld = heads.get(line["stream"], {}).get("withheld", 0) + ("withheld" in line)
            heads[line["stream"]] = {name: line[name] for name in ("stream", "seq", "hash")} | {"withheld": withheld}
        self.replace(heads.values(), "manifest-heads.jsonl")
        self.sign()

    def sign(self, **changes):
        manifest = json.loads((self.folder / "manifest.json").read_bytes())
        for name in manifest["files"]:
            data = (self.folder / name).read_bytes()
            manifest["files"][name] = {"size": len(data), "sha256": sha256(data).hexdigest()}
        self.sign_text(json.dumps(manifest | changes).encode())

    def sign_text(self, manifest):
        (self.folder / "manifest.json").write_bytes(manifest)
        (self.folder / "manifest.sig").write_text(SIGNER.sign(statement(manifest)))
