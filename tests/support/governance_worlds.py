"""Small random logs, dense in everything that lets one object affect another."""

from ledgerwork.core.governance.canonical import object_digests, parse
from support.governance import BUILTIN, MOVES, Log, extended

STAFF = ["pat/planner", "eve/executor", "rae/reviewer", "rob/reviewer", "root/admin", "ada/admin"]
PROFILE = extended(
    assignments=[
        {"identity": holder.split("/")[0], "role": holder.split("/")[1], "actions": ["*"]}
        for holder in STAFF
        if holder not in ("rob/reviewer", "ada/admin")
    ],
    lifecycles={
        "loose": BUILTIN.document["extensions"]["lifecycles"]["fcop"]
        | {
            "initial_state": "open",
            "transitions": BUILTIN.document["transitions"],
            "declared_roles": True,
        }
    },
)
RELATIONS = ["depends_on", "follows", "follows", "reviews", "responds_to", "human_approves", "supersedes"]


def world(rng):
    """Sensible histories for a few work items, written with slips, and then interfered with."""
    log, ids, works = Log(PROFILE), [], ["a", "b", "c"][: rng.randint(1, 3)]
    slip = rng.choice([0, 0.03, 0.1])
    digests = []
    names = [f"{work}{part}" for work in works for part in ("", "-start", "-report", "-submit", "-approve")]
    names += [f"x{number}" for number in range(8)]

    def add(id, type, by, work, refs="", body=None, **fields):
        refs = " ".join(ref for ref in refs.split() if rng.random() >= slip)
        if rng.random() < 2 * slip:
            refs += f" {rng.choice(RELATIONS)}:{rng.choice(names)}"
        if rng.random() < slip:
            fields["claims"] = [{"id": "c", "predicate": "p", "subject": id, "evidence": [rng.choice(names)]}]
        if rng.random() < slip:
            fields["risk"] = "high"
        if rng.random() < slip / 3:
            fields["carrier_id"] = rng.choice(names)
        if rng.random() < slip:
            fields["sequence"] = rng.randint(1, 9)
        if rng.random() < 0.25:
            fields["stream"] = rng.choice(["shared", f"own-{id}"])
        data = log.add(id, type, by, work, refs, body, **fields)
        ids.append(id)
        digests.append((id, object_digests(parse(data))[1]))

    for work in works:
        parent = rng.choice([None, *works])
        lifecycle = rng.choice(["delivery", "delivery", "loose"])
        risk = rng.choice([None] * 7 + ["high"])
        needs = rng.choice(["", "", f"depends_on:{rng.choice(works)}", f"depends_on:{rng.choice(works)}-report"])
        add(work, "TASK", "pat/planner", work, needs, parent_id=parent, lifecycle=lifecycle, risk=risk)
        steps = [
            ("start", "eve/executor", ""),
            ("report", "eve/executor", ""),
            ("submit", "eve/executor", f"follows:{work}-start reports:{work}-report"),
            ("approve", "rae/reviewer", f"reviews:{work}-submit accepts:{work}-report"),
        ]
        for step, by, refs in steps[: rng.choice([0, 1, 3, 4, 4])]:
            kind = "TRANSITION" if step in MOVES else rng.choice(["REPORT", "REPORT", "ALERT"])
            add(f"{work}-{step}", kind, by, work, refs, transition=MOVES.get(step))

    reviews, moves = [], []
    for number in range(rng.randint(0, 10)):
        id, work, by = f"x{number}", rng.choice(works), rng.choice(STAFF)
        admin, other = rng.choice(STAFF[4:]), rng.choice(ids)
        cites = rng.choice(["", "", f"follows:{other}", f"depends_on:{other}", f"follows:{rng.choice(names)}"])
        match rng.choice(["move", "move", "review", "review", "settle", "settle", "note", "seen", "role", "twin"]):
            case "move":
                action, by = rng.choice([("cancel", STAFF[0]), ("start", STAFF[0]), ("reject", STAFF[3])])
                refs = f"reviews:{work}-submit {cites}" if action == "reject" else cites
                if action == "cancel" and rng.random() < 0.4:
                    refs += f" follows:{work}-start"
                add(id, "TRANSITION", by, work, refs, transition=MOVES[action])
                moves.append([id, f"{work}-approve" if action == "reject" else f"{work}-start"])
            case "review":
                body = {"decision": rng.choice(["approve", "reject"])}
                add(id, "REVIEW", rng.choice(STAFF[2:]), work, f"reviews:{works[0]} {cites}", body)
                reviews.append(id)
            case "settle":
                sides = rng.choice([reviews or [work], *moves])
                refs = " ".join([*(f"resolves:{side}" for side in sides), f"human_approves:{work}", cites])
                add(id, "DECISION", admin, work, refs, {"selects": rng.choice(sides), "decision": "approve"})
            case "note":
                add(id, "REPORT", by, work, f"responds_to:{rng.choice(ids)} {cites}")
            case "seen":
                body = {"state": rng.choice(["open", "done"])}
                add(id, "STATE_OBSERVATION", "root/admin", work, f"supersedes:{other}", body)
            case "role":
                terms = dict(zip(("identity", "role"), by.split("/"), strict=True))
                if rng.random() < 0.6:
                    add(id, "GRANT", admin, work, f"supersedes:{other}", terms)
                else:
                    add(
                        id,
                        "REVOCATION",
                        admin,
                        work,
                        "",
                        terms | {"streams": {terms["identity"]: number % 3}},
                    )
            case "twin":
                add(other, rng.choice(["TASK", "REPORT"]), by, rng.choice([work, "stray"]), body=number)
                for _ in range(rng.randint(0, 2)):
                    kept = rng.choice([digest for name, digest in digests if name == other])
                    body = {"keeps": {"id": other, "canonical_digest": kept}}
                    add(f"keep{len(ids)}", "DECISION", admin, work, cites, body)
    if rng.random() < 0.5:
        log.grant("rob/reviewer")
        log.grant("ada/admin")
    if rng.random() < 0.2:
        log.sources += [("copy", rng.choice(log.sources)[1]), ("torn", log.sources[0][1][:40])]
    return log.sources
