"""The faults. Each lasts on a thread of its own, so they overlap, but no two have the same victim at once."""

import os
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from endurance.shop import SETTLE_SECONDS
from endurance.trial import APP
from ledgerwork.store import log
from support.proxy import Proxy

LEASE_SECONDS = 2
# Up to twice a lease, so that about half of the freezes and stalls end in a takeover.
LONGEST_SECONDS = SETTLE_SECONDS / 2
_FLAGS = ("--lease", f"{LEASE_SECONDS}s", "--grace", "50ms", "--concurrency", 30, "--max-crashes", 1_000_000)
_AMBUSH_SECONDS = 3


class Party:
    """Whoever reaches the database through a proxy of their own."""

    def __init__(self, url):
        self.proxy = Proxy(url)

    def cut(self, _):
        self.proxy.cut()

    def refuse(self, seconds):
        self.proxy.refuse()
        time.sleep(seconds)
        self.proxy.heal()

    def stall(self, seconds):
        self.proxy.stall()
        time.sleep(seconds)
        self.proxy.heal()

    def at_commit(self, seconds, *, delivered, then=None):
        """False if no commit came."""
        self.proxy.at_commit(delivered=delivered, then=lambda: then and then(self, seconds))
        if not self.proxy.struck.wait(_AMBUSH_SECONDS) and self.proxy.call_off():
            return False
        return self.proxy.struck.wait()


class Seat(Party):
    """One worker after another, all under the same name."""

    def __init__(self, site, name):
        super().__init__(site.url)
        self._spawn = partial(site.spawn, APP, *_FLAGS, name=name, url=self.proxy.url, wait=False)
        self.process, self.gave_up = self._spawn(), []

    def supervise(self):
        """A worker that finds no database when it starts exits. Any other exit that we did not cause is a failure."""
        if self.process.poll() is not None:
            if "is ready" in self.process.log.read_text():
                self.gave_up.append(self.process.log)
            self.process = self._spawn()

    def is_ready(self):
        self.supervise()
        return "is ready" in self.process.log.read_text()

    def end(self, _, number):
        self.process.send_signal(number)
        self.process.wait()
        self.process = self._spawn()

    def freeze(self, seconds):
        self.process.send_signal(signal.SIGSTOP)
        time.sleep(seconds)
        self.process.send_signal(signal.SIGCONT)


class Server:
    def __init__(self, trial):
        self._cluster, self._read = trial.cluster, trial.site.engine.read
        self._one_at_a_time = threading.Lock()
        self.lost = []

    def crash(self, seconds):
        self._outlast(partial(self._restart, "immediate", seconds))

    def restart(self, seconds):
        self._outlast(partial(self._restart, "fast", seconds))

    def kill_backend(self, _):
        """Postgres then ends every other backend, and recovers from its log."""

        def kill():
            query = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' ORDER BY state LIMIT 1"
            with suppress(ProcessLookupError):
                os.kill(self._read(lambda session: session.execute(query))[0][0], signal.SIGKILL)
                time.sleep(0.2)

        self._outlast(kill)

    def _restart(self, mode, seconds):
        self._cluster.stop(mode, for_good=False)
        time.sleep(seconds / 4)
        self._cluster.start()

    def _outlast(self, fault):
        """The newest events that could be read before the fault must be there after it."""
        query = "SELECT 'run/' || id, seq, hash FROM {s}.run_states WHERE updated_at > now() - interval '5 s'"
        with self._one_at_a_time:
            heads = self._read(lambda session: session.execute(query))
            fault()
            found = self._read(lambda session: log.hashes_at(session, [head[:2] for head in heads]))
        self.lost += [f"event {seq} of {stream}" for stream, seq, hash_ in heads if found.get(stream) != hash_]


class Storm:
    def __init__(self, trial, workers, chance):
        self.seats = [Seat(trial.site, f"worker-{n}") for n in range(workers)]
        self.client, self.server = Party(trial.site.url), Server(trial)
        self.struck = Counter()
        self._chance, self._deck, self._raging = chance, [], {}
        self._threads = ThreadPoolExecutor(workers + 2)
        seats, client, server = self.seats, [self.client], [self.server]
        kill = partial(Seat.end, number=signal.SIGKILL)
        before, after = (partial(Party.at_commit, delivered=delivered) for delivered in (False, True))
        # How often each comes in a deck of 40, whom it may strike, and what it does.
        self._faults = {
            "worker killed": (6, seats, kill),
            "worker killed before its commit arrives": (2, seats, partial(before, then=kill)),
            "worker killed before its commit is answered": (2, seats, partial(after, then=kill)),
            "worker told to stop": (2, seats, partial(Seat.end, number=signal.SIGTERM)),
            "worker frozen": (5, seats, Seat.freeze),
            "worker's connections cut": (3, seats, Party.cut),
            "worker's connections refused": (2, seats, Party.refuse),
            "worker's traffic stalled": (2, seats, Party.stall),
            "worker's commit lost": (2, seats, before),
            "worker's commit answer lost": (4, seats, after),
            "client's connections cut": (1, client, Party.cut),
            "client's commit lost": (2, client, before),
            "client's commit answer lost": (3, client, after),
            "database crashed": (1, server, Server.crash),
            "database crashed before a commit is answered": (
                1,
                seats,
                partial(after, then=lambda _, seconds: self.server.crash(seconds)),
            ),
            "database backend killed": (1, server, Server.kill_backend),
            "database restarted": (1, server, Server.restart),
        }

    def strike(self):
        """Begin the deck's next fault, once one of its victims is free."""
        if not self._deck:
            self._deck = [name for name, (count, _, _) in self._faults.items() for _ in range(count)]
            self._chance.shuffle(self._deck)
        name, seconds, pick = self._deck.pop(), self._chance.uniform(0.2, LONGEST_SECONDS), self._chance.random()
        _, victims, fault = self._faults[name]
        while not (free := [victim for victim in victims if self._is_free(victim)]):
            time.sleep(0.05)
            self.tend()
        victim = free[int(pick * len(free))]
        self._raging[victim] = name, self._threads.submit(fault, victim, seconds)

    def _is_free(self, victim):
        return victim not in self._raging and (victim not in self.seats or victim.is_ready())

    def tend(self):
        for victim, (name, fault) in list(self._raging.items()):
            if fault.done():
                del self._raging[victim]
                self.struck[name] += fault.result() is not False
        for seat in self.seats:
            if seat not in self._raging:
                seat.supervise()

    def calm(self):
        while self._raging:
            time.sleep(0.05)
            self.tend()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._threads.shutdown()  # or a fault could start a worker or the database after the trial has ended them
