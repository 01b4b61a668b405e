import json
import stat
import textwrap
from base64 import b64decode

import pytest

from ledgerwork.core.errors import InvalidValue
from ledgerwork.store.signing_keys import KEY_VARIABLE, find_signer, make_key, read_public_key, read_signer

SAVED_AS = {
    "written": lambda text: text.encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.encode("utf-16"),
    "mailed": lambda text: ("\r\n" + " \r\n  ".join(textwrap.wrap(text, 17)) + "\r\n\r\n").encode(),
    "pasted": lambda text: f"Here it is:\n```\n{text}```\nRegards".encode(),
    "indented": lambda text: json.dumps(json.loads(text), indent=2).encode(),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_both_halves_of_a_key_read_however_they_were_saved(tmp_path, monkeypatch, save):
    private, public = tmp_path / "k", tmp_path / "k.pub"
    signer = make_key(private)
    assert stat.S_IMODE(private.stat().st_mode) == 0o600
    for path in (private, public):
        path.write_bytes(save(path.read_text()))
    monkeypatch.setenv(KEY_VARIABLE, str(private))
    assert read_signer(private) == find_signer() == find_signer(private) == find_signer(str(private)) == signer
    assert read_public_key(public) == b64decode(signer.public_key)


@pytest.mark.parametrize("there", ["k", "k.pub"])
def test_neither_half_is_overwritten_or_written_alone(tmp_path, there):
    (tmp_path / there).write_text("mine")
    with pytest.raises(InvalidValue, match=f"{there}: File exists"):
        make_key(tmp_path / "k")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {there: "mine"}


def test_the_wrong_half_is_named_and_not_shown(tmp_path):
    make_key(tmp_path / "k")
    with pytest.raises(InvalidValue, match=r"is a private key.*k\.pub\.$"):
        read_public_key(tmp_path / "k")
    with pytest.raises(InvalidValue, match="is a public key, and cannot sign"):
        read_signer(tmp_path / "k.pub")


@pytest.mark.parametrize("data", [b"", b"\xff\x00\x01", b'{"key_id":"k","seed":"AAAA"', b'{"public_key":"\xc3\xa9"}'])
@pytest.mark.parametrize("read", [read_signer, read_public_key])
def test_a_file_that_is_no_key_is_refused(tmp_path, read, data):
    (tmp_path / "k").write_bytes(data)
    with pytest.raises(InvalidValue, match="is not a whole"):
        read(tmp_path / "k")
    with pytest.raises(InvalidValue, match="cannot be read: No such file"):
        read(tmp_path / "missing")
