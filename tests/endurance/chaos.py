"""Many runs with effects, while workers, connections and the database keep failing."""

import argparse
import random
import time

from endurance.customers import Customers
from endurance.storm import Storm
from endurance.trial import trial
from ledgerwork import Client
from support.waiting import until

# Runs arrive a few at a time on both sides of each fault, so that it strikes work in flight.
_ARRIVALS_A_FAULT, _ARRIVAL_SECONDS = 4, 0.08
# With more steps than this waiting for a slot, the storm waits too. Otherwise most would run after it.
_LONGEST_BACKLOG = 300
_BACKLOG = "SELECT count(*) FROM {s}.queue WHERE due_at < now()"
_RECOVERIES = """
SELECT count(*) FILTER (WHERE outcome = 'lost'), count(*) FILTER (WHERE outcome = 'released'), count(late_outcome),
       count(*) FILTER (WHERE kind = 'reconcile' AND outcome = 'succeeded'),
       count(*) FILTER (WHERE kind = 'reconcile' AND outcome = 'not_done'), count(*)
FROM attempts
"""


def rage(storm, site, customers, runs, faults):
    arrivals = faults * _ARRIVALS_A_FAULT
    for arrival in range(1, arrivals + 1):
        customers.arrive(runs * arrival // arrivals - customers.started)
        time.sleep(_ARRIVAL_SECONDS)
        if arrival % _ARRIVALS_A_FAULT == 1:
            storm.strike()
            while site.engine.read(lambda session: session.execute(_BACKLOG))[0][0] > _LONGEST_BACKLOG:
                storm.tend()
                time.sleep(0.1)
    storm.calm()
    while storm.struck.total() < faults:  # some lay in wait for a commit that never came
        storm.strike()
        storm.calm()


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--faults", type=int, default=240)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="fixes the order of the faults")
    parser.add_argument("--timeout", type=int, default=900, help="seconds after which it has failed")
    options = parser.parse_args(arguments)
    if min(options.runs, options.faults, options.workers, options.timeout) < 1:
        parser.error("the sizes and the timeout must be at least 1")
    with trial(options.timeout) as running:
        site = running.site
        print(f"Seed {options.seed}: {options.runs:,} runs, {options.faults} faults, {options.workers} workers.")
        with Storm(running, options.workers, random.Random(options.seed)) as storm:
            until(lambda: all(seat.is_ready() for seat in storm.seats), "the workers to start")
            customers = Customers(Client(storm.client.proxy.url, schema=site.schema))
            rage(storm, site, customers, options.runs, options.faults)
        ended = site.sql("SELECT count(finished_at), count(*) FROM runs")
        running.drain(customers, storm.tend)
        site.kill_processes()

        for name, count in storm.struck.most_common():
            print(f"{count:6}  {name}")
        lost, released, late, found, not_done, attempts = site.sql(_RECOVERIES)[0]
        print(f"Of {attempts:,} attempts, {lost:,} were taken over, {released:,} handed over, {late:,} reported late.")
        print(f"Reconcilers found {found:,} effects done, and {not_done:,} not done.")
        print("When the last fault ended, so had {:,} of {:,} runs, counting children.".format(*ended[0]), flush=True)
        running.check("Every event that was read before a database crash was there after it", storm.server.lost)
        running.check("No worker gave up", [log for seat in storm.seats for log in seat.gave_up])
        running.check_worker_logs()
        running.check_runs(customers)
        running.check_ledger(customers)
        running.check_log()


if __name__ == "__main__":
    main()
