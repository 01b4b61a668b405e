"""A batch of documents, some of which cannot be read. In the folder that holds this file, run

    ledgerwork dev documents:app

and in another terminal, in the same folder:

    mkdir -p scans && echo "Total: 12.50" > scans/a.txt && echo "Dear Sir" > scans/b.txt
    ledgerwork start batch '{"folder": "scans"}' --id batch-1 --wait
    ledgerwork show batch-1
"""

import re
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from ledgerwork import App, Fail, Flow, Node, Retry

app = App()

TOTAL = re.compile(r"^Total: (\d+)\.(\d\d)$", re.MULTILINE)


class Batch(BaseModel):
    folder: str = Field(examples=["scans"])
    tolerance: float = Field(default=0.5, ge=0, le=1, description="The share of the documents that may fail.")


class Report(BaseModel):
    read: int
    cents: int
    failed: dict[str, str]


@app.step
def find(folder: str) -> list[str]:
    """Steps pass paths, not contents: every output is kept in the log."""
    return sorted(str(path) for path in Path(folder).iterdir() if path.is_file())


@app.step(retry=Retry(max_attempts=3, backoff="200ms"), timeout="30s")
def extract(item: str) -> int:
    """An `OSError` may pass, so it is retried. `Fail` is a verdict on the document, and is not."""
    try:
        text = Path(item).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise Fail("not_text") from None
    if not (found := TOTAL.search(text)):
        raise Fail("no_total")
    return int(found[1]) * 100 + int(found[2])


@app.step
def summarise(paths: list[str], results: list[dict[str, Any]], tolerance: float) -> Report:
    """`results` has an `{ok, output, error}` for each path, in the same order."""
    failed = {
        Path(path).name: result["error"]["message"]
        for path, result in zip(paths, results, strict=True)
        if not result["ok"]
    }
    if len(failed) > tolerance * len(paths):
        raise Fail("too_many_failures", note=f"{len(failed)} of {len(paths)} documents")
    totals = [result["output"] for result in results if result["ok"]]
    return Report(read=len(totals), cents=sum(totals), failed=failed)


@app.workflow(input=Batch)
def batch(flow: Flow) -> Node:
    paths = flow.step(find, folder=flow.input["folder"])
    results = flow.map(extract, over=paths).each(concurrency=20, on_failure="continue")
    return flow.step(summarise, paths=paths, results=results, tolerance=flow.input["tolerance"])
