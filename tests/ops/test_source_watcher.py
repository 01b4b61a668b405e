import pytest

from ledgerwork.ops import source_watcher
from ledgerwork.ops.source_watcher import SourceWatcher


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    """Each call of `settled_changes` takes a snapshot."""
    monkeypatch.setattr(source_watcher, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(source_watcher, "_IDLE_RATIO", 0)
    monkeypatch.setenv("LEDGERWORK_AGENT_FOLDER", str(tmp_path / "sessions"))
    (tmp_path / "old.py").touch()
    return SourceWatcher(tmp_path)


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")
    return sorted(folder / name for name in names)


def test_a_burst_of_saves_is_reported_once_when_it_has_ended(tmp_path, watcher):
    saved = []
    for name in ("shop.py", "flows/a.yaml", "flows/b.yml", "flows/c.json", "flows/deep/d.bloge"):
        saved += write(tmp_path, name)
        assert watcher.settled_changes() == []
    (tmp_path / "old.py").unlink()
    assert watcher.settled_changes() == []
    assert watcher.settled_changes() == sorted([*saved, tmp_path / "old.py"])
    watcher.accept()
    assert watcher.settled_changes() == []


def test_what_is_not_the_apps_source_is_ignored(tmp_path, watcher):
    write(tmp_path, ".ledgerwork/agents/a.py", ".git/a.json", "web/node_modules/a.json", "__pycache__/a.py")
    write(tmp_path, "env/pyvenv.cfg", "env/bin/a.py", "cache/CACHEDIR.TAG", "cache/a.json", "sessions/run/a.py")
    write(tmp_path, ".#shop.py", "shop.py~", "notes.txt")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert watcher.settled_changes() == watcher.settled_changes() == []
