"""`make simulate`: run many seeds on all cores, or tell the story of one."""

import argparse
import gc
import os
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from simulation.coverage import EVERYTHING
from simulation.world import World

_CHUNK = 100
_ENOUGH_TO_REACH_EVERYTHING = 2000


def run(seeds, *, stop=False):
    gc.freeze()  # or each collection would look through all that has been imported
    reached, failures, began = Counter(), [], time.process_time()
    for seed in seeds:
        try:
            reached.update(World(seed).run())
        except Exception as error:
            where = traceback.extract_tb(error.__traceback__)[-1]
            failures.append(f"seed {seed}: {type(error).__name__} in {where.name}: {error}")
            if stop:
                break
    return reached, failures, time.process_time() - began


def tell(seed):
    world = World(seed, tell=print)
    for workflow in world.program.workflows:
        print(workflow.graph.encoded.decode(), world.program.bodies.get(workflow.name, ""))
    try:
        world.run()
    finally:
        print("fingerprint", world.fingerprint, flush=True)


def explore(seeds, jobs):
    reached, failed, seconds = Counter(), 0, 0.0
    chunks = [seeds[start : start + _CHUNK] for start in range(0, len(seeds), _CHUNK)]
    with ProcessPoolExecutor(jobs) as pool:
        for found, failures, took in pool.map(run, chunks):
            reached.update(found)
            failed, seconds = failed + len(failures), seconds + took
            for failure in failures:
                print(failure, flush=True)
    print(f"Seeds {seeds[0]:,} to {seeds[-1]:,}: {failed:,} failed, {1000 * seconds / len(seeds):.1f} ms of CPU each.")
    for kind in ("construct", "fault", "event", "outcome"):
        counts = sorted((reached[each], each[1]) for each in EVERYTHING if each[0] == kind)
        total, met = sum(count for count, _ in counts), sum(count > 0 for count, _ in counts)
        rarest = ", ".join(f"{name} ({count:,})" for count, name in counts[:3])
        print(f"{kind}s: {met} of {len(counts)} kinds, {total:,} in all. The rarest: {rarest}.")
    if failed:
        print("To see one again: make simulate SEED=<seed>")
    return bool(failed or (len(seeds) >= _ENOUGH_TO_REACH_EVERYTHING and EVERYTHING - reached.keys()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=100_000, help="how many")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--seed", type=int, help="run only this one, and print all that happens")
    parser.add_argument("--stop", action="store_true", help="print only the first failure, and stop there")
    given = parser.parse_args()
    if given.seeds < 1 or given.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    seeds = range(given.first, given.first + given.seeds)
    if given.stop:
        sys.exit(next(iter(run(seeds, stop=True)[1]), None))
    sys.exit(explore(seeds, given.jobs) if given.seed is None else tell(given.seed))
