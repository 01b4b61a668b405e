"""Commands for operators: metrics, database roles, and acknowledging a quarantine."""

import time
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from prometheus_client import CollectorRegistry, generate_latest

from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.events.proofs import DatabaseRoleSet
from ledgerwork.core.names import check_name, check_own_identity
from ledgerwork.engine.operations import database_roles
from ledgerwork.interfaces.cli import output, telemetry
from ledgerwork.interfaces.cli.command import AsJson, Site, argument, command, flag, option, port_option
from ledgerwork.ops import os_signals
from ledgerwork.ops.metrics import FleetCollector, log
from ledgerwork.ops.metrics.server import monitoring
from ledgerwork.store.schema import roles
from ledgerwork.store.signing_keys import read_public_key


@command
def metrics(
    site: Site,
    port: Annotated[int | None, port_option("Serve them at /metrics, until SIGTERM or Ctrl-C.")] = None,
    host: Annotated[str, option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    log_format: telemetry.LogFormat = telemetry.Format.text,
) -> None:
    telemetry.set_up_logs(log_format)
    with closing(FleetCollector(site.engine.database)) as collector:
        (registry := CollectorRegistry()).register(collector)
        if port is None:
            for line in generate_latest(registry).decode().splitlines():
                output.say(line)
            raise typer.Exit(1 if collector.problems else 0)
        stops: list[int] = []
        with os_signals.handling(stops.append), monitoring(host, port, registry, {"/healthz": lambda: None}) as url:
            log.info("The fleet's metrics are at %s/metrics.", url)
            while not stops:
                time.sleep(0.1)


@command
def db_role(
    site: Site,
    name: Annotated[str, argument("ROLE", "A PostgreSQL role. It is made if it is missing.")],
    person: Annotated[str | None, option("IDENTITY", "The identity that it proves, as for approving.", "--for")] = None,
    vouch: Annotated[Path | None, option("KEY.pub", "For `serve`, which vouches for people with this key.")] = None,
    read_only: Annotated[bool, flag("--read-only", "For dashboards and `metrics`.")] = False,
    sql: Annotated[bool, flag("--sql", "Print the statements, and run none.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run it as the owner of the tables. The rights also cover the tables that later migrations add."""
    role = check_name(name, "A role's name")
    if (person is not None) + (vouch is not None) + (read_only or sql) > 1:
        raise InvalidValue("--for and --vouch each go alone. They are put on record, so --sql cannot print them.")
    if sql:
        script = site.engine.read(partial(roles.statements, role=role, read_only=read_only))
        if as_json:
            output.print_json({"role": role, "statements": script})
        else:
            print(*(f"{statement};" for statement in script), sep="\n")
        return
    identity = None if person is None else check_own_identity(person)
    terms = DatabaseRoleSet(role, identity, read_public_key(vouch) if vouch else None)
    created = site.engine.transact(partial(database_roles.provide, terms=terms, read_only=read_only))
    lines = [f"{role!r} may {'only read' if read_only else 'run workers and clients, and cannot change history'}."]
    if identity:
        lines.append(f"It may also approve, review and resolve as {identity!r}, and as nobody else.")
    elif vouch:
        lines.append("With that key, it may also vouch for anyone who has no key of their own.")
    elif not read_only:
        lines.append("It proves nobody's identity, so it can approve, review or resolve only with a person's key.")
    if created:
        lines.append("It is new, and has no password. Give it one with `\\password ROLE` in psql.")
    facts = {"role": role, "created": created, "read_only": read_only, "identity": identity, "vouches": bool(vouch)}
    output.report(as_json, facts, *lines)


@command
def acknowledge(
    site: Site,
    stream: Annotated[str, argument("STREAM", "The quarantined stream, or its run's id.")],
    note: Annotated[str, option("TEXT", "What happened, and what you did. It goes on record.")],
    as_json: AsJson = False,
) -> None:
    """It leaves the inbox, and fails no audit unless it changes again. A run that has only lost events can then be
    cancelled, or resumed with `retry`.
    """
    name = site.client.acknowledge(stream, note)
    text = f"{name} is acknowledged. It stays quarantined, and fails no audit unless it changes again."
    output.report(as_json, {"acknowledged": name}, text)
