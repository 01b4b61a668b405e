"""Small builders for governance tests."""

import json
from collections import Counter

from ledgerwork.core.governance import MemoryIndex, Profile, build_object, builtin_profile, read, update
from support.paths import SUPPORT

DATA = SUPPORT / "data" / "governance"
CASES = json.loads((DATA / "cases.json").read_bytes())
PLAIN = Profile.from_json((DATA / "profile.json").read_bytes())
BUILTIN = builtin_profile("root")

MOVES = {
    "start": ("open", "start", "active"),
    "cancel": ("open", "cancel", "cancelled"),
    "submit": ("active", "submit", "review"),
    "approve": ("review", "approve", "done"),
    "reject": ("review", "reject", "active"),
    "archive": ("done", "archive", "archived"),
}


def extended(profile=BUILTIN, **extensions):
    document = profile.document
    document["extensions"].update(extensions)
    return Profile(document)


def sources_of(case):
    return [(source["source_id"], source["text"].encode()) for source in case["sources"]]


def codes(reading, id=None):
    return sorted(finding.code for finding in reading.findings if id in (None, finding.object_id))


def assert_equal(index, reading):
    assert index.records == reading.records
    assert index.work == reading.works
    assert index.refusals == reading.refusals


class Log:
    """Sources in the making. An author is `identity/role`, and a work item's carrier has the work's id."""

    def __init__(self, profile=BUILTIN):
        self.profile, self.sources, self.sequences = profile, [], Counter()

    def add(self, id, type, by, work, refs="", body=None, *, stream=None, sequence=None, **fields):
        creator, role = by.split("/")
        stream = stream or creator
        self.sequences[stream] = sequence or self.sequences[stream] + 1
        defaults = {"carrier_id": work, "lifecycle": "delivery", "state": "open"}
        data = build_object(
            id=id,
            type=type,
            creator=creator,
            role=role,
            work_id=work,
            stream=stream,
            sequence=self.sequences[stream],
            created_at="2027-03-01T08:00:00Z",
            references=[tuple(reference.split(":")) for reference in refs.split()],
            body=body,
            **defaults | fields,
        )
        self.sources.append((f"source-{len(self.sources)}", data))
        return data

    def task(self, id, refs="", by="pat/planner", **fields):
        return self.add(id, "TASK", by, id, refs, **fields)

    def move(self, id, action, by, work, refs="", **fields):
        return self.add(id, "TRANSITION", by, work, refs, transition=MOVES[action], **fields)

    def grant(self, to, by="root/admin", id=None, refs="", **terms):
        identity, role = to.split("/")
        id = id or f"grant-{identity}-{role}"
        return self.add(id, "GRANT", by, id, refs, {"identity": identity, "role": role, **terms})

    def revoke(self, to, streams, by="root/admin"):
        identity, role = to.split("/")
        id = f"revoke-{identity}-{role}"
        return self.add(id, "REVOCATION", by, id, body={"identity": identity, "role": role, "streams": streams})

    def staff(self):
        for holder in ("pat/planner", "eve/executor", "rae/reviewer", "rob/reviewer"):
            self.grant(holder)
        return self

    def submit(self, work, **fields):
        self.move(f"{work}-start", "start", "eve/executor", work, **fields)
        self.add(f"{work}-report", "REPORT", "eve/executor", work, **fields)
        refs = f"follows:{work}-start reports:{work}-report"
        self.move(f"{work}-submit", "submit", "eve/executor", work, refs, **fields)

    def accept(self, work, **fields):
        refs = f"reviews:{work}-submit accepts:{work}-report"
        self.move(f"{work}-approve", "approve", "rae/reviewer", work, refs, **fields)

    def read(self):
        """The full reading, once updates one source at a time, forwards and backwards, agree with it."""
        reading = read(self.sources, self.profile)
        for sources in (self.sources, self.sources[::-1]):
            index = MemoryIndex()
            for source in sources:
                index.apply(update([source], index, self.profile))
            assert_equal(index, reading)
        return reading

    def index(self):
        return MemoryIndex(self.read())
