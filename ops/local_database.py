"""A private PostgreSQL cluster in a folder, run from the machine's own programs.

It listens on no port. Its socket is in a folder under /tmp that only its owner can enter, because a
socket's path is limited to about 100 bytes and the cluster's folder may be anywhere.
"""

import fcntl
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ledgerwork.core.errors import DatabaseUnavailable
from ledgerwork.migrations.runner import OLDEST_POSTGRES
from ledgerwork.store.connections.settings import LOCAL_USER, URL_VARIABLE, running_cluster_url

_USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
_INSTALL_COMMANDS = {
    "apt-get": "sudo apt-get install postgresql",
    "dnf": "sudo dnf install postgresql-server",
    "pacman": "sudo pacman -S postgresql",
    "apk": "sudo apk add postgresql",
    "zypper": "sudo zypper install postgresql-server",
    "brew": "brew install postgresql@17",
}
_SOCKETS_PREFIX = "ledgerwork-socket-"


def find_programs(major: int | None = None) -> Path:
    """The folder of PostgreSQL's server programs: the one on the PATH, else the newest in a usual place."""
    on_path = shutil.which("pg_ctl")
    usual = [folder for pattern in _USUAL_PLACES for folder in Path("/").glob(pattern)]
    usual.sort(key=lambda folder: [int(number) for number in re.findall(r"\d+", str(folder))], reverse=True)
    for folder in [Path(on_path).resolve().parent, *usual] if on_path else usual:
        if (folder / "initdb").exists() and (folder / "postgres").exists():
            said = subprocess.run([folder / "postgres", "--version"], capture_output=True, text=True).stdout
            found = re.search(r"\d+", said)
            if found and (int(found[0]) == major if major else int(found[0]) >= OLDEST_POSTGRES):
                return folder
    command = next((text for tool, text in _INSTALL_COMMANDS.items() if shutil.which(tool)), _INSTALL_COMMANDS["brew"])
    wanted = f"{major}, which made the local database," if major else f"{OLDEST_POSTGRES} or later"
    raise DatabaseUnavailable(
        f"PostgreSQL {wanted} is not installed. Install it with `{command}`, "
        f"or set {URL_VARIABLE} to a server that you have."
    )


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    @property
    def url(self) -> str | None:
        """None unless it is running."""
        return running_cluster_url(self.folder)

    def start(self, **settings: object) -> tuple[str, bool]:
        """Make the cluster if need be, and start it. Gives its URL, and whether this call started it."""
        with self._locked():
            if url := self.url:
                return url, False
            if not (self.folder / "data").exists():
                # Made under another name first, so that an interrupted attempt is never taken for a cluster.
                shutil.rmtree(self.folder / "new", ignore_errors=True)
                self._run("initdb", "-D", "{}/new", "-U", LOCAL_USER, "-A", "trust", "-E", "UTF8", "--locale=C")
                # By default it begins with the role's name, which would put the user's own tables in our schema.
                (self.folder / "new" / "postgresql.auto.conf").write_text("search_path = 'public'\n")
                (self.folder / "new").rename(self.folder / "data")
            sockets = self._sockets()
            settings = {"listen_addresses": "''", "unix_socket_directories": sockets, "port": 5432} | settings
            options = " ".join(f"-c {name}={value}" for name, value in settings.items())
            self._run("pg_ctl", "start", "--wait", "-D", "{}/data", "-l", "{}/postgres.log", "-o", options)
            url = self.url
            assert url
            return url, True

    def stop(self, mode: str = "fast", *, for_good: bool = True) -> bool:
        """Stop it, and say whether it was running. Unless `for_good`, its URL will be the same next time."""
        if not self.url:
            return False
        with self._locked():
            self._run("pg_ctl", "stop", "--wait", "-D", "{}/data", "-m", mode)
            if for_good:
                shutil.rmtree(self._sockets(), ignore_errors=True)
        return True

    def _sockets(self) -> Path:
        """The socket's folder. The last one is reused if it is still private, so clients can reconnect."""
        note = self.folder / "sockets"
        with suppress(OSError):
            last = Path(note.read_text())
            status = last.lstat()
            is_private = (status.st_uid, status.st_mode) == (self._owner()[0], 0o40700)
            if last.name.startswith(_SOCKETS_PREFIX) and is_private:
                return last
        made = Path(tempfile.mkdtemp(prefix=_SOCKETS_PREFIX, dir="/tmp"))
        os.chown(made, *self._owner())
        note.touch(mode=0o600)
        note.write_text(str(made))
        return made

    @contextmanager
    def _locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.chown(self.folder, *self._owner())
            (self.folder / ".gitignore").write_text("*\n")
            with (self.folder / "lock").open("w") as lock:
                os.fchmod(lock.fileno(), 0o600)
                if os.geteuid() == 0:
                    # Agents' folders are in here too, and in a sandbox root can enter only where anyone can.
                    self.folder.chmod(self.folder.stat().st_mode | 0o055)
                fcntl.flock(lock, fcntl.LOCK_EX)
                yield
        except OSError as error:
            raise DatabaseUnavailable(f"The local database in {self.folder} cannot be used: {error}.") from None

    @staticmethod
    def _owner() -> tuple[int, int]:
        """Postgres refuses to run as root, so root's cluster belongs to the account `postgres`, or `nobody`."""
        if os.geteuid():
            return os.geteuid(), os.getegid()
        accounts = {account.pw_name: account for account in pwd.getpwall()}
        account = accounts.get("postgres") or accounts["nobody"]
        return account.pw_uid, account.pw_gid

    def _run(self, program: str, *arguments: str) -> None:
        """Run one of Postgres's programs. `{}` in an argument is the cluster's folder."""
        version = self.folder / "data" / "PG_VERSION"
        programs = find_programs(int(version.read_text()) if version.exists() else None)
        descriptor = os.open(self.folder, os.O_RDONLY)
        options: dict[str, Any] = {}
        folder = str(self.folder)
        if os.geteuid() == 0:
            user, group = self._owner()
            options = {"user": user, "group": group, "extra_groups": [], "pass_fds": [descriptor]}
            if sys.platform == "linux":
                # That account may lack access to the parent folders, which an open descriptor bypasses.
                folder = f"/proc/self/fd/{descriptor}"
        try:
            done = subprocess.run(
                [programs / program, *(argument.replace("{}", folder, 1) for argument in arguments)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                cwd="/",
                env={name: value for name, value in os.environ.items() if not name.startswith("PG")} | {"LC_ALL": "C"},
                start_new_session=True,
                **options,
            )
        finally:
            os.close(descriptor)
        if done.returncode:
            log = self.folder / "postgres.log"
            said = " ".join(done.stderr.split())
            raise DatabaseUnavailable(f"The local database failed: {said}" + (f" See {log}." if log.exists() else ""))
