"""Scripts that stand in for the four agents of `team.py`. Like real ones, they know only their task and their files.

The task comes as JSON on standard input, and the verdict goes in the file that LEDGERWORK_VERDICT_FILE names.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

REQUIREMENTS, CODE = Path("REQUIREMENTS.md"), Path("bill.py")
# What the requirements agent can answer, by a word of the question.
ANSWERS = {"odd cents": "The first people pay the odd cents.", "nobody": "A bill for nobody is a ValueError."}

Json = dict[str, Any]


def produced(output: object) -> Json:
    return {"verdict": "produced", "output": output}


def underspecified(question: str) -> Json:
    blame = {"fail_reason": "input_underspecified", "note": question, "target_node": "requirements"}
    return {"verdict": "attributed", **blame}


def requirements(task: Json) -> Json:
    rules = REQUIREMENTS.read_text().splitlines() if REQUIREMENTS.exists() else [f"{task['input']['goal']} evenly."]
    if complaint := task["remediation"]:
        rules += [answer for word, answer in ANSWERS.items() if word in complaint["note"] and answer not in rules]
    REQUIREMENTS.write_text("\n".join(rules) + "\n")
    return produced(rules)


def design(task: Json) -> Json:
    if ANSWERS["odd cents"] not in task["upstream"]["requirements"]:
        return underspecified("Who pays the odd cents?")
    test = "from bill import split\n\n\ndef test_odd_cents():\n    assert split(100, 3) == [34, 33, 33]\n"
    Path("test_bill.py").write_text(test)
    return produced("split(cents, people) gives each share, in cents.")


def implement(task: Json) -> Json:
    """Its first draft drops the odd cents, and the tests send it back."""
    lines = ["def split(cents, people):"]
    if ANSWERS["nobody"] in task["upstream"]["planner"]["requirements"]:
        lines += ["    if people < 1:", "        raise ValueError('nobody is there to pay')"]
    odd_cent = " + (n < cents % people)" if task["remediation"] or CODE.exists() else ""
    CODE.write_text("\n".join([*lines, f"    return [cents // people{odd_cent} for n in range(people)]\n"]))
    return produced(str(CODE))


def review(task: Json) -> Json:
    try:
        runpy.run_path(task["upstream"]["coder"]["implement"])["split"](100, 0)
    except ValueError:
        return produced("The code does what the requirements say.")
    return underspecified("With nobody to pay, the bill vanishes. What should happen?")


if __name__ == "__main__":
    given = json.load(sys.stdin.buffer)
    agent = {"requirements": requirements, "design": design, "implement": implement, "review": review}[given["agent"]]
    Path(os.environ["LEDGERWORK_VERDICT_FILE"]).write_text(json.dumps(agent(given)))
