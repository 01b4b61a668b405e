"""Time the strict validation of work graphs of 1,000 and 10,000 nodes, from a file's bytes to its problems.

Exits with 1 if, for any shape, the larger takes over 12 times as long as the smaller.
"""

import gc
import json
import sys
import time
from collections.abc import Callable

from ledgerwork.core.formats.workgraph.compiler import Compiler, Host
from ledgerwork.core.size_limits import Limits

SMALL, LARGE, MAX_RATIO, ROUNDS = 1_000, 10_000, 12, 5

# For each shape: a node's parents, and the node that its default edge leads back to, if it has one.
SHAPES: dict[str, Callable[[int], tuple[list[int], int | None]]] = {
    "a chain, each node back to the first": lambda n: ([n - 1], 0),
    "a fan, each node back to the entry": lambda n: ([0], 0),
    "all joins, every default edge missing": lambda n: ([n - 1, n // 2], None),
}


def file(shape: str, count: int) -> bytes:
    nodes: list[dict[str, object]] = [{"nodeName": "n0", "contracts": [{"name": "spec", "role": "produces"}]}]
    edges: list[dict[str, str]] = []
    for n in range(1, count):
        parents, back = SHAPES[shape](n)
        nodes.append({"nodeName": f"n{n}", "contracts": [{"name": "spec", "role": "needs"}]})
        edges += [{"from": f"n{parent}", "to": f"n{n}"} for parent in parents]
        if back is not None:
            edges.append({"from": f"n{n}", "to": f"n{back}", "condition": "fail", "edgeKind": "backward"})
    return json.dumps({"nodes": nodes, "edges": edges}).encode()


def seconds(data: bytes, expected_problems: int, times: int) -> float:
    """For one validation. Both sizes are timed over the same number of nodes, so that noise strikes them alike."""
    gc.collect()
    began = time.process_time()
    for _ in range(times):
        problems = Compiler(Host(), Limits(), strict=True).compile("graph.json", data, {}).problems
        assert len(problems) == expected_problems
    return (time.process_time() - began) / times


def main() -> int:
    ratios = []
    for shape, wiring in SHAPES.items():
        cases = [
            (file(shape, count), count - 1 if wiring(1)[1] is None else 0, LARGE // count) for count in (SMALL, LARGE)
        ]
        rounds = [[seconds(*case) for case in cases] for _ in range(ROUNDS)]
        small, large = (sorted(times)[ROUNDS // 2] for times in zip(*rounds, strict=True))
        ratios.append(large / small)
        print(f"{shape}: {SMALL:,} nodes {small * 1000:.0f} ms, {LARGE:,} nodes {large * 1000:.0f} ms of CPU", end="")
        print(f" (medians of {ROUNDS}); ratio {ratios[-1]:.1f} (at most {MAX_RATIO})")
    return int(max(ratios) > MAX_RATIO)


if __name__ == "__main__":
    sys.exit(main())
