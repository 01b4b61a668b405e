"""Time one `publish` into a log of 1,000 objects and into one of 100,000, on a throwaway database.

The two logs take turns, so that a busy machine slows both alike. Exits with 1 if the larger takes over
twice as long.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from reader import evidence

from ledgerwork import Client
from ledgerwork.migrations.runner import migrate
from ledgerwork.ops.local_database import Cluster

SMALL, LARGE, MAX_RATIO, ROUNDS = 1_000, 100_000, 2, 50
KINDS = ("a task that depends on an old one", "a transition", "a report on old work")


def fill(client: Client, sources: list[tuple[str, bytes]]) -> float:
    migrate(client._engine.database, identity="root")
    began = time.perf_counter()
    client.ingest(sources)
    return time.perf_counter() - began


def one_round(client: Client, number: int) -> list[float]:
    work, old, spent = f"new-{number}", f"task-{number}", []
    for arguments in (
        {"type": "TASK", "work": work, "references": [("depends_on", old)]},
        {"type": "TRANSITION", "work": work, "action": "start"},
        {"type": "REPORT", "work": old, "body": {"summary": "One more thing."}},
    ):
        began = time.perf_counter()
        published = client.publish(**arguments)
        spent.append(time.perf_counter() - began)
        assert published.valid, published
    return spent


def main() -> int:
    sources = evidence(LARGE)
    with ExitStack() as stack:
        cluster = Cluster(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(cluster.stop, "immediate")
        url, _ = cluster.start()
        clients = [stack.enter_context(Client(url, "executor", schema=f"log_{size}")) for size in (SMALL, LARGE)]
        for size, client in zip((SMALL, LARGE), clients, strict=True):
            print(f"ingesting {size:>7,} objects: {fill(client, sources[:size]):.1f} s")
        rounds = [[one_round(client, number) for client in clients] for number in range(ROUNDS)]
    print(f"publish, median of {ROUNDS}:{'':14}{SMALL:>9,}{LARGE:>11,}  ratio (at most {MAX_RATIO})")
    ratios = []
    for kind, name in enumerate(KINDS):
        small, large = (median(each[log][kind] for each in rounds) * 1000 for log in (0, 1))
        ratios.append(large / small)
        print(f"  {name:<34}{small:6.1f} ms  {large:6.1f} ms  {ratios[-1]:.2f}")
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
