"""Reads the code blocks of the documentation, so that tests can run them."""

import re
from functools import partial

from support.paths import ROOT


def blocks(page, language):
    """`page` is a name under docs/, or a whole path."""
    fenced = re.findall(r"```(\w*)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return [code for named, code in fenced if named == language]


def python_blocks(page):
    return blocks(page, "python")


def code_of(page):
    """For each Python block of a page of the docs, a function that runs it and gives its names."""

    def run(block):
        exec(block, names := {"__name__": "page"})
        return names

    return [partial(run, block) for block in python_blocks(page)]
