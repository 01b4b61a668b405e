import json

import pytest

from ledgerwork import Limits
from ledgerwork.api.authoring.work_graphs import WorkFile


@pytest.fixture
def problems(tmp_path):
    """Of a document, or of a file's text, checked with no app."""

    def check(graph, suffix=".json", values=None, limits=Limits(), **options):  # noqa: B008
        path = tmp_path / f"team{suffix}"
        text = graph if isinstance(graph, str | bytes) else json.dumps(graph)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return WorkFile(str(path), limits, values, **options).compile().problems

    return check
