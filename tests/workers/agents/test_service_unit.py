"""The systemd unit lets agents outlive their worker, and gives them a home that they can write to."""

from support.paths import ROOT

LINES = (ROOT / "ops" / "deploy" / "ledgerwork-worker@.service").read_text().splitlines()
SETTINGS = dict(line.split("=", 1) for line in LINES if "=" in line and not line.startswith("#"))


def test_a_restart_leaves_the_supervisors_and_their_temporary_files_alone():
    assert (SETTINGS["KillMode"], SETTINGS["OOMPolicy"]) == ("process", "continue")
    assert "PrivateTmp" not in SETTINGS and "/tmp" in SETTINGS["ReadWritePaths"].split()


def test_home_is_the_folder_that_systemd_makes_writable():
    assert f"Environment=HOME=/var/lib/{SETTINGS['StateDirectory']}" in LINES
