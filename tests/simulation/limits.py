"""Whose turn it is under a limit, from the tickets that the runs project. In production that is a query."""

from collections import defaultdict, namedtuple

from ledgerwork.core.events.runs import StepId
from ledgerwork.store.schema import tables

Ticket = namedtuple("Ticket", tables.turns.names)


def called(database):
    """The places that their lines have room for, each with the time from which it may start."""
    lines = defaultdict(list)
    for row in database.tables[tables.turns].values():
        lines[(ticket := Ticket(*row)).line].append(ticket)
    for tickets in lines.values():
        room = tickets[0].most - sum(ticket.state == "holding" for ticket in tickets)
        for ticket in sorted(tickets, key=lambda t: (t.state, t.since, t.born, t.run_id, t.seq)) if room > 0 else ():
            place = ticket.run_id, StepId(ticket.node, ticket.path, ticket.visit, ticket.role)
            if ticket.state != "holding" and room and database.queue[place].looked_at != len(database.log):
                room -= ticket.state == "waiting" or ticket.ready_at <= database.now
                yield ticket.ready_at, place
