"""Usage: lowest-bounds.py PYPROJECT. Prints pip constraints that hold each requirement to its lower bound.

They are exact, so that a bound which is no release, or which another dependency overrules, fails the install. A
resolver that only prefers low versions would take a later one in silence, and leave that bound untried.
"""

import re
import sys
import tomllib
from pathlib import Path

BOUND = re.compile(r"(?P<name>[\w.-]+)(\[.*\])?\s*.*?>=\s*(?P<version>[\w.]+)")

project = tomllib.loads(Path(sys.argv[1]).read_text())["project"]
groups = [project["dependencies"], *project["optional-dependencies"].values()]
bounds = [BOUND.match(requirement) for group in groups for requirement in group]
print(*sorted({f"{bound['name']}=={bound['version']}" for bound in bounds if bound}), sep="\n")
