import pytest

from fcop_import.workspaces import V3, V4, Flat

FORMATS = {"flat": Flat, "v3": V3, "v4": V4}


@pytest.fixture(params=FORMATS)
def any_format(request, tmp_path):
    return FORMATS[request.param](tmp_path / "project")


@pytest.fixture(params=["v3", "v4"])
def staged(request, tmp_path):
    """A workspace whose tasks record their transitions."""
    return FORMATS[request.param](tmp_path / "project")


@pytest.fixture
def flat(tmp_path):
    return Flat(tmp_path / "project")


@pytest.fixture
def v3(tmp_path):
    return V3(tmp_path / "project")


@pytest.fixture
def v4(tmp_path):
    return V4(tmp_path / "project")
