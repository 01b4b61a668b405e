import base64
import html
import json
import textwrap
from email.message import EmailMessage
from itertools import product

import pytest

from ledgerwork import InvalidValue
from ledgerwork.core.checkpoints.merkle import Frontier
from ledgerwork.core.checkpoints.statement import Checkpoint
from ledgerwork.store.checkpoints.files import read_checkpoints
from support.bundles import SIGNER

FIRST = Checkpoint.after(None, Frontier(), 1_800_000_000_000_000, installation="0123456789abcdef").signed(SIGNER)
SECOND = Checkpoint.after(FIRST, Frontier(), 1_800_000_000_000_001).signed(SIGNER)


def mail(text, encoding):
    message = EmailMessage()
    message["Subject"] = "Tonight's checkpoint"
    message.set_content(f"Grüße,\n\n{text}\n", cte=encoding)
    return bytes(message)


def attached(data, kind="application/octet-stream"):
    message = EmailMessage()
    message["Subject"] = "ledgerwork-checkpoint"
    message.set_content("It is attached. Look at its complete_until.")
    message.add_attachment(data, *kind.split("/"), filename="ledgerwork-checkpoint.txt")
    return bytes(message)


def curled(text):
    return text.replace('{"', "{\u201c").replace(',"', ",\u201c").replace('"', "\u201d")


SAVED_AS = {
    "printed": lambda text: f"{text}\n".encode(),
    "notepad": lambda text: f"{text}\r\n".encode("utf-8-sig"),
    "powershell": lambda text: f"{text}\r\n".encode("utf-16"),
    "sorted": lambda text: json.dumps(json.loads(text), indent=2, sort_keys=True).encode(),
    "quoted": lambda text: "\r\n> ".join(["Grüße {ann}:", *textwrap.wrap(text, 23), "--"]).encode("latin-1"),
    "quoted-printable mail": lambda text: mail(text, "quoted-printable"),
    "base64 mail": lambda text: mail(text, "base64"),
    "8bit mail": lambda text: mail(text, "8bit"),
    "curly quotes": lambda text: f"{curled(text)}\n".encode(),
    "curly quotes from Windows": lambda text: f"{curled(text)}\n".encode("cp1252"),
    "HTML mail": lambda text: attached(f"<p>{html.escape(text).replace(',', ',<wbr>')}</p>".encode(), "text/html"),
    "attachment": lambda text: attached(text.encode("utf-16")),
    "attached mail": lambda text: attached(mail(text, "quoted-printable")),
}


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "file").write_bytes(data)
        return read_checkpoints(tmp_path / "file")

    return read


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_checkpoint_reads_however_it_was_saved_or_mailed(read, save):
    assert read(save(FIRST.to_json())) == [FIRST]


def test_a_file_may_hold_several_in_any_order(read):
    assert read("\n".join(each.to_json() for each in (SECOND, FIRST, SECOND)).encode()) == [FIRST, SECOND]


@pytest.mark.parametrize(("separator", "line_end"), [(b"", b"\r\n"), (b"\nFrom op Sat Jan  2 09:00:00 2027\n", b"\n")])
def test_each_of_several_mails_is_read_in_its_own_encoding(read, separator, line_end):
    ways = [name for name in SAVED_AS if name not in ("powershell", "notepad", "quoted", "sorted")]
    first, second = ({name: SAVED_AS[name](each.to_json()) for name in ways} for each in (FIRST, SECOND))
    for one, other in product(ways, repeat=2):
        data = separator + first[one] + separator + second[other]
        assert read(data.replace(b"\n", line_end)) == [FIRST, SECOND], (one, other)


def test_what_looks_like_a_checkpoint_is_never_skipped(read):
    text = SECOND.to_json().encode()
    encoded = [base64.encodebytes(b" " * shift + text) for shift in range(3)]
    quoted = mail(text.decode(), "base64").replace(b"\n", b"\n> ")
    for later in (*encoded, quoted, text.replace(b'"', b"'"), text.replace(b'"', b'\\"'), text.replace(b'"', b"=22")):
        for earlier in (SAVED_AS["printed"], SAVED_AS["8bit mail"]):
            with pytest.raises(InvalidValue, match="A checkpoint in"):
                read(earlier(FIRST.to_json()) + b"> " + later)


def test_a_checkpoint_that_is_cut_or_changed_anywhere_is_refused_even_beside_a_whole_one(read):
    text = SECOND.to_json().encode()
    for place in range(len(text)):
        with pytest.raises(InvalidValue):
            read(text[:place])
        with pytest.raises(InvalidValue):
            read(FIRST.to_json().encode() + text[:place] + b"!" + text[place + 1 :])


def test_a_later_version_asks_for_an_upgrade(read):
    with pytest.raises(InvalidValue, match=r"has version 2.*Upgrade"):
        read(FIRST.to_json().replace('"version":1', '"version":2').encode())


def test_a_file_may_have_16_mib_and_no_more(read):
    assert read(FIRST.to_json().encode().rjust(16 * 2**20)) == [FIRST]
    with pytest.raises(InvalidValue, match="has more than 16,777,216 bytes"):
        read(FIRST.to_json().encode().ljust(16 * 2**20 + 1))
