import re
from functools import partial
from pathlib import Path


def code_of(page):
    """For each Python block of a page of the docs, a function that runs it and gives its names."""

    def run(block):
        exec(block, names := {"__name__": "page"})
        return names

    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    return [partial(run, block) for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL)]
