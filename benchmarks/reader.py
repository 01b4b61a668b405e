"""Time the Reader on 10,000 and 100,000 objects, from bytes to canonical result.

Exits with 1 if the larger takes over 12 times as long as the smaller, or if memory passes 1 GiB.
"""

import resource
import sys
import time
from collections import Counter

from ledgerwork.core.governance import build_object, builtin_profile, read

SMALL, LARGE, MAX_RATIO, MAX_MIB = 10_000, 100_000, 12, 1024
PROFILE = builtin_profile("root")


def evidence(count: int) -> list[tuple[str, bytes]]:
    """Three grants, then tasks that each depend on the last and are started, reported and accepted."""
    sources: list[tuple[str, bytes]] = []
    sequences: Counter[str] = Counter()

    def add(id: str, type: str, role: str, work: str, **fields) -> None:
        creator = "root" if role == "admin" else role
        sequences[role] += 1
        fields |= {"work_id": work, "carrier_id": work, "stream": role, "sequence": sequences[role]}
        fields |= {"created_at": "2027-03-01T08:00:00Z", "lifecycle": "delivery", "state": "open"}
        sources.append((id, build_object(id=id, type=type, creator=creator, role=role, **fields)))

    for role in ("planner", "executor", "reviewer"):
        add(role, "GRANT", "admin", role, body={"identity": role, "role": role})
    for number in range(count // 5):
        task = f"task-{number}"
        start, report, submit, approve = (f"{task}-{step}" for step in ("start", "report", "submit", "ok"))
        add(task, "TASK", "planner", task, references=[("depends_on", f"task-{number - 1}")][:number])
        add(start, "TRANSITION", "executor", task, transition=("open", "start", "active"))
        add(report, "REPORT", "executor", task, body={"summary": "Done, and the tests pass."})
        cited = [("follows", start), ("reports", report)]
        add(
            submit,
            "TRANSITION",
            "executor",
            task,
            transition=("active", "submit", "review"),
            references=cited,
        )
        cited = [("reviews", submit), ("accepts", report)]
        add(
            approve,
            "TRANSITION",
            "reviewer",
            task,
            transition=("review", "approve", "done"),
            references=cited,
        )
    return sources[:count]


def seconds(sources: list[tuple[str, bytes]]) -> float:
    began = time.process_time()
    reading = read(sources, PROFILE)
    reading.to_json()
    spent = time.process_time() - began
    assert reading.standing == "valid" and len(reading.nodes) == len(sources)
    return spent


def main() -> int:
    sources = evidence(LARGE)
    small = sorted(seconds(sources[:SMALL]) for _ in range(3))[1]
    large = seconds(sources)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{SMALL:>7,} objects: {small:.2f} s of CPU (median of 3)")
    print(f"{LARGE:>7,} objects: {large:.2f} s of CPU")
    print(f"ratio: {large / small:.1f} (at most {MAX_RATIO})")
    print(f"peak memory, sources included: {peak:.0f} MiB (under {MAX_MIB})")
    return int(large / small > MAX_RATIO or peak >= MAX_MIB)


if __name__ == "__main__":
    sys.exit(main())
