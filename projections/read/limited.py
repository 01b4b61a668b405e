"""Which runs a caller may see who is limited to some workflows."""

from dataclasses import replace
from functools import cache
from typing import Any, TypeVar

from sqlalchemy import FromClause, and_, any_, exists, func, or_

from ledgerwork.projections.read.paging import Listing, Query
from ledgerwork.projections.read.sql import Column, param
from ledgerwork.store.schema import tables, views
from ledgerwork.store.schema.tables import TEXTS

T = TypeVar("T")

WORKFLOWS = param("workflows", TEXTS)


def _is_listed(runs: FromClause) -> Column:
    return runs.c.workflow == any_(WORKFLOWS)


def _origin(runs: FromClause) -> Column:
    return func.coalesce(runs.c.parent_id, runs.c.fork_of)


def _is_genuine(runs: FromClause) -> Column:
    """A plan chooses the name of the child that carries it out, and may choose that of any workflow."""
    known = views.workflows.c
    is_registered = exists().where(known.name == runs.c.workflow, known.version == runs.c.version)
    return _origin(runs).is_(None) | is_registered.correlate_except(views.workflows)


def is_allowed(runs: FromClause) -> Column:
    """Of rows of runs. It takes `workflows`, and is true of them all if that is None."""
    origin = tables.run_states.alias("origin")
    has_own_origin = exists().where(origin.c.id == _origin(runs), _is_listed(origin), _is_genuine(origin))
    return or_(WORKFLOWS.is_(None), and_(_is_listed(runs), _is_genuine(runs) | has_own_origin))


def is_allowed_id(run_id: Column) -> Column:
    run = tables.run_states.alias("allowed")
    return WORKFLOWS.is_(None) | exists().where(run.c.id == run_id, is_allowed(run))


@cache
def _narrowed(listing: Listing[Any]) -> Listing[Any]:
    return replace(listing, where=(*listing.where, is_allowed(listing.source)))


def narrow(query: Query[T], workflows: tuple[str, ...]) -> Query[T]:
    """A query of runs, for only those that are allowed."""
    return _narrowed(query.listing)(**query.given, workflows=list(workflows))
