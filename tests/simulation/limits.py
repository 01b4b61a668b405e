"""Which permit requests can be granted, from the rows that the runs project. In production that is a query."""

from collections import defaultdict

from ledgerwork.core.events.runs import StepId
from ledgerwork.store.schema.rows import PermitRow


def granted(database):
    """The places that their concurrency keys have a permit for, each with the time from which it may start."""
    by_key = defaultdict(list)
    for row in database.tables[PermitRow].values():
        by_key[row.line].append(row)
    for requests in by_key.values():
        room = requests[0].most - sum(request.state == "holding" for request in requests)
        for request in sorted(requests, key=lambda t: (t.state, t.since, t.born, t.run_id, t.seq)) if room > 0 else ():
            place = request.run_id, StepId(request.node, request.path, request.visit, request.role)
            if request.state != "holding" and room and database.queue[place].looked_at != len(database.log):
                room -= request.state == "waiting" or request.ready_at <= database.now
                yield request.ready_at, place
