"""What a user gets from the wheel, away from this checkout."""

import ast
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from graphlib import TopologicalSorter
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from support.paths import ROOT

LAYERS = ("core", "store", "migrations", "projections", "engine", "workers", "ops", "interfaces")


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def shipped_files():
    """Each file of the source folders, under the name that it should have in the wheel."""
    return {
        str(Path("" if folder == "ledgerwork" else "ledgerwork") / path.relative_to(ROOT))
        for folder in ("ledgerwork", *LAYERS)
        for path in (ROOT / folder).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


@pytest.fixture
def wheel(tmp_path):
    """Built from a copy, so that no leftover of an earlier build can fill a gap."""
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    tree = shutil.copytree(ROOT, tmp_path / "tree", ignore=ignored)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tree, cwd=tmp_path)
    shutil.rmtree(tree)
    return next(tmp_path.glob("*.whl"))


def test_the_wheel_holds_everything_under_one_name_and_its_demo_runs_in_an_empty_folder(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == shipped_files()

    # The new environment borrows our dependencies by path. That runs none of our .pth files, so the
    # editable install is out of its sight.
    home, empty = tmp_path / "venv", tmp_path / "empty"
    python = home / "bin" / "python"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel)
    (next(home.glob("lib/*/site-packages")) / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    empty.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"TMPDIR": str(empty), "LEDGERWORK_DATABASE_URL": "not to be used", "COLUMNS": "100"}
    options = {"cwd": empty, "env": environment}
    assert Path(run(python, "-c", "import ledgerwork.ops as m; print(m.__file__)", **options)).is_relative_to(home)

    told = run(home / "bin" / "ledgerwork", "demo", **options)
    rows = [words for words in map(str.split, told.splitlines()) if len(words) == 6 and words[0].startswith("order-")]
    assert rows == [
        ["order-1", "succeeded", "valid", "1", "0", "$19.99"],
        ["order-2", "blocked", "partial", "1", "0", "$45.00"],
        ["order-3", "succeeded", "disputed", "2", "0", "$25.00"],
        ["order-4", "blocked", "quarantined", "1", "0", "$99.00"],
        ["order-5", "failed", "valid", "1", "1", "$0.00"],
    ]
    assert "DOES NOT COUNT: payout-2, approval: approved by fay" in told.rpartition("ledgerwork verify")[2]
    assert list(empty.iterdir()) == []


@pytest.mark.parametrize(
    "statement", ["import ledgerwork", "from ledgerwork import App, Context, Flow", "import ledgerwork.interfaces.cli"]
)
def test_declaring_steps_or_asking_for_help_loads_no_database_driver(tmp_path, statement):
    loaded = run(sys.executable, "-c", f"{statement}; import sys; print(*sys.modules)", cwd=tmp_path).split()
    assert {"psycopg", "sqlalchemy", "alembic"}.intersection(loaded) == set()


def test_a_client_and_a_worker_load_neither_sqlalchemy_nor_any_extra(tmp_path):
    script = "from ledgerwork import Client; import ledgerwork.workers.worker, sys; print(*sys.modules)"
    loaded = run(sys.executable, "-c", script, cwd=tmp_path).split()
    assert {"sqlalchemy", "alembic", "fastapi", "slack_sdk", "mcp", "opentelemetry"}.intersection(loaded) == set()


def test_every_dependency_of_a_user_has_a_lower_bound_that_make_test_lowest_installs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, each in project["optional-dependencies"].items() if name not in ("dev", "bench", "setups")]
    pins = run(sys.executable, ROOT / "scripts" / "lowest-bounds.py", ROOT / "pyproject.toml").split()
    for requirement in (Requirement(text) for group in (project["dependencies"], *extras) for text in group):
        if requirement.name != "ledgerwork":
            [bound] = [each.version for each in requirement.specifier if each.operator == ">="]
            assert f"{requirement.name}=={bound}" in pins


def hidden_names(body):
    """The names that a class's annotations use, and that the class itself also defines."""
    fields = [each for each in body if isinstance(each, ast.AnnAssign)]
    methods = [each for each in body if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef)]
    parameters = [each for method in methods for each in ast.walk(method.args) if isinstance(each, ast.arg)]
    annotations = [each.annotation for each in fields + parameters] + [method.returns for method in methods]
    used = {each.id for found in annotations if found for each in ast.walk(found) if isinstance(each, ast.Name)}
    return used & {*(ast.unparse(field.target) for field in fields), *(method.name for method in methods)}


def test_no_annotation_uses_a_name_that_a_member_of_its_class_hides():
    """From Python 3.14 on, an annotation is evaluated late, and then finds the member."""
    sources = [path for folder in ("ledgerwork", *LAYERS) for path in (ROOT / folder).rglob("*.py")]
    classes = [each for path in sources for each in ast.walk(ast.parse(path.read_text())) if type(each) is ast.ClassDef]
    assert [(each.name, names) for each in classes if (names := hidden_names(each.body))] == []


EXTRAS = {"fastapi", "starlette", "uvicorn", "jinja2", "slack_sdk", "mcp", "opentelemetry"}
COMMAND_LINE = "import sys; from ledgerwork.interfaces.cli import base\n"
WITHOUT_EXTRAS = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))\n" + COMMAND_LINE


@pytest.mark.parametrize("argument", ["--help", "wroker"])
def test_the_help_and_a_mistyped_command_load_no_command(tmp_path, argument):
    script = COMMAND_LINE + f"base.run([{argument!r}]); print(*sys.modules)"
    loaded = run(sys.executable, "-c", script, cwd=tmp_path).split()
    assert {"psycopg", "ledgerwork.interfaces.cli.command"}.intersection(loaded) == set()


def test_the_worker_command_loads_only_what_a_worker_needs(tmp_path):
    (tmp_path / "shop.py").write_text("from ledgerwork import App\napp = App()")
    script = f"""{COMMAND_LINE}
from ledgerwork.workers.worker import Worker
Worker.run = lambda self: print(*sys.modules) or True
sys.exit(base.run(["worker", "shop", "--database-url", "postgresql:///unused?host={tmp_path}"]))"""
    loaded = run(sys.executable, "-c", script, cwd=tmp_path).split()
    assert "shop" in loaded
    assert {"sqlalchemy", "alembic", "rich", "ledgerwork.api.client.client", *EXTRAS}.intersection(loaded) == set()


def test_every_command_loads_without_the_extras_and_a_server_names_the_one_that_it_needs(tmp_path):
    script = f"""{WITHOUT_EXTRAS}
import typer
sys.stderr = sys.stdout
assert all(command.help for command in typer.main.get_command(base.cli).commands.values())
assert base.run(["serve"]) == base.run(["mcp", "--identity", "agent"]) == 2"""
    serve, mcp = run(sys.executable, "-c", script, cwd=tmp_path).splitlines()
    assert serve.endswith("pip install 'ledgerwork[server]'")
    assert mcp.endswith("pip install 'ledgerwork[mcp]'")


def test_no_modules_import_each_other():
    """Not in a function or for a type checker either. import-linter only checks the layers."""
    paths = {
        ".".join(("ledgerwork", *path.relative_to(ROOT).with_suffix("").parts))
        .replace("ledgerwork.ledgerwork", "ledgerwork")
        .removesuffix(".__init__"): path
        for folder in ("ledgerwork", *LAYERS)
        for path in (ROOT / folder).rglob("*.py")
    }

    def imported(path):
        for node in ast.walk(ast.parse(path.read_text())):
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                yield name if (name := f"{node.module}.{alias.name}") in paths else node.module

    order = list(TopologicalSorter({name: set(imported(path)) for name, path in paths.items()}).static_order())
    assert order.index("ledgerwork.engine.postgres_unit") < order.index("ledgerwork.engine.governance.ledger")
