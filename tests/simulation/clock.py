"""Simulated time, in microseconds, and what is to happen when."""

import heapq
from itertools import count

LEASE = 1_000_000
BEAT = LEASE // 4
MOMENT = LEASE // 100
# The longest that a request is on its way. A reconciler can be believed only if this is below its settling delay.
FLIGHT = LEASE * 7 // 10
START = 1_900_000_000 * 1_000_000


class Clock:
    def __init__(self):
        self.now, self.agenda, self._order = START, [], count()

    def monotonic(self):
        return self.now / 1e6

    def later(self, delay, act):
        heapq.heappush(self.agenda, (self.now + delay, next(self._order), act))

    def run_until(self, end):
        while self.agenda and self.agenda[0][0] <= end:
            self.now, _, act = heapq.heappop(self.agenda)
            act()
        self.now = end
