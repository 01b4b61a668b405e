import pytest


@pytest.fixture
def load(app, tmp_path):
    """Load a graph with these members into the app."""

    def load(members, name="g", head=""):
        path = tmp_path / f"{name}.bloge"
        path.write_text(f"{head}\ngraph {name} {{\n{members}\n}}", encoding="utf-8")
        return app.load(path)

    return load
