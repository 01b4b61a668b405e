"""The runbook has an entry for each alert and each kind of inbox item, and all name what really exists."""

import re

import typer
import yaml
from prometheus_client import CollectorRegistry

from ledgerwork.core.runs.incidents import TRAITS, IncidentKind
from ledgerwork.interfaces.cli.base import cli
from ledgerwork.ops.metrics import FleetCollector
from ledgerwork.workers.worker import Worker
from support.paths import ROOT

RUNBOOK = (ROOT / "docs" / "operations/runbook.md").read_text()
RULES = [
    rule for group in yaml.safe_load((ROOT / "ops/deploy/alerts.yaml").read_text())["groups"] for rule in group["rules"]
]


def entries(section):
    text = RUNBOOK.partition(f"\n## {section}\n")[2].partition("\n## ")[0]
    return {name for name, body in re.findall(r"^### `?(\w+)`?\n\n([^#])", text, re.MULTILINE)}


def test_each_alert_has_an_entry_and_leads_to_it():
    assert entries("Alerts") == {rule["alert"] for rule in RULES}
    assert all(
        rule["annotations"]["runbook"] == f"docs/operations/runbook.md#{rule['alert'].lower()}" for rule in RULES
    )


def test_each_kind_of_inbox_item_has_an_entry(site):
    """The views spell out some kinds themselves."""
    kinds = set(IncidentKind)
    site.migrate()
    views = site.sql("SELECT definition FROM pg_views WHERE schemaname = %s AND viewname ~ 'inbox'", site.schema)
    for (view,) in views:
        kinds.update(re.findall(r"SELECT '(\w+)'::text AS kind", view))
        for standings in re.findall(r"WHERE \(w\.standing = ANY \(ARRAY\[(.*?)]", view):
            kinds.update(re.findall(r"'(\w+)'", standings))
    assert entries("Inbox items") == kinds == TRAITS.keys()


def test_alerts_and_pages_name_only_metrics_that_are_exported(site, app):
    site.migrate()
    Worker(app, site.url, metrics=(registry := CollectorRegistry()))
    families = [*registry.collect(), *FleetCollector(site.engine.database).collect()]
    exported = {family.name + "_total" * (family.type == "counter") for family in families}
    texts = [RUNBOOK, (ROOT / "docs" / "operations/monitoring.md").read_text(), *(rule["expr"] for rule in RULES)]
    assert set(re.findall(r"ledgerwork_\w+", " ".join(texts))) <= exported


def test_the_commands_of_these_pages_exist_with_their_options():
    pages = " ".join(
        (ROOT / "docs" / name).read_text()
        for name in ("operations/runbook.md", "operations/production.md", "operations/monitoring.md")
    )
    top = typer.main.get_command(cli)
    for quoted in re.findall(r"(?:`|^)ledgerwork\s([^`#\n]+)", pages, re.MULTILINE):
        command, words = top, quoted.split()
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= options, quoted
