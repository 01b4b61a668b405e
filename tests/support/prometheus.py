"""Reading metrics as Prometheus does."""

import re
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from support.waiting import until


def parse(text):
    """Each sample under its name without our prefix, followed by its labels' values in the order of their names."""
    return {
        (sample.name.removeprefix("ledgerwork_"), *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def samples(collector):
    return parse(generate_latest(collector).decode())


def get(url):
    """The status and the body."""
    try:
        response = build_opener(ProxyHandler({})).open(url, timeout=30)
    except HTTPError as refusal:
        response = refusal
    with response:
        return response.status, response.read().decode()


def served_at(log):
    """The URL that a process has named in its log."""
    return until(lambda: re.search(r"http://127\.0\.0\.1:\d+", log.read_text()), "its URL")[0]
