from functools import partial

from docs.test_docs import python_blocks


def code_of(page):
    """For each Python block of a page of the docs, a function that runs it and gives its names."""

    def run(block):
        exec(block, names := {"__name__": "page"})
        return names

    return [partial(run, block) for block in python_blocks(page)]
