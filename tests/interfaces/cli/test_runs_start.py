import codecs

import pytest

from ledgerwork import InvalidValue
from ledgerwork.core import payloads
from ledgerwork.interfaces.cli.json_arguments import read_json


def test_start_prints_the_id_and_takes_input_from_an_argument_a_file_or_a_pipe(site, client, cli, registered):
    (site.folder / "in.json").write_bytes(codecs.BOM_UTF8 + '{\r\n"from": "café"\r\n}\r\n'.encode())
    made_up = cli("start", "echo", '{"from": "argument"}').stdout.strip()
    assert cli("start", "echo", "--input", "@in.json", "--id", "file").stdout == "file\n"
    cli("start", "echo", "-", "--id", "pipe", input="[1, 2]")
    inputs = [client.run(run_id).history()[0].payload for run_id in (made_up, "file", "pipe")]
    assert inputs == [{"from": "argument"}, {"from": "café"}, [1, 2]]


def test_long_integers_nul_and_floats_come_back_as_they_went_in(cli, working):
    value = {"long": 7**9000, "nul": "a\0b\x9b", "float": 1e22, "zero": -0.0}
    text = payloads.dump(value)
    waited = payloads.decode(cli("start", "echo", text.decode(), "--id", "r", "--wait", "--json").stdout)
    printed = cli("show", "r", "--json").stdout
    shown, events = payloads.decode(printed), payloads.decode(cli("history", "r", "--json").stdout)
    copies = [waited["output"], shown["input"], shown["output"], shown["steps"][0]["output"], events[-1]["payload"]]
    assert [payloads.dump(copy) for copy in copies] == [text] * 5
    assert "\x9b" not in printed


def test_waiting_for_a_run_that_fails_exits_1_with_the_reason(cli, working):
    done = cli("start", "fussy", '{"path": "absent", "complaint": "sold out"}', "--id", "r", "--wait", code=1)
    assert (done.stdout, done.stderr) == ("r\n", "Run 'r' failed. 'need' failed: sold out.\n")


def test_a_wait_that_times_out_says_what_the_run_lacks(cli, registered):
    done = cli("start", "echo", "--id", "r", "--timeout", "10ms", "--json", code=1)
    assert payloads.decode(done.stdout)["status"] == "queued"
    assert "still queued after 0.01 s. No live worker has step give@1" in done.stderr


def test_an_id_with_another_input_is_refused_and_show_lists_the_refusal(client, cli, refusal, registered):
    client.start("echo", 1, id="r")
    assert "exists already, with another input" in refusal(
        "--identity", "clerk", "start", "echo", "2", "--id=r", code=1
    )
    assert cli("show", "r").stdout.splitlines()[-1].split()[1::3] == ["clerk", "2"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ecko"], "There is no workflow 'ecko'. Did you mean 'echo'?"),
        (["echo", "{id: 1}"], "at line 1, column 2. Quote it for the shell"),
        (["echo", "1", "--input", "2"], "The input is given twice"),
        (["echo", "--timeout", "soon"], "--timeout='soon' is not a duration"),
        (["echo", "@absent.json"], "cannot be read from 'absent.json': No such file"),
    ],
)
def test_a_wrong_start_gets_one_message_and_starts_nothing(client, refusal, registered, arguments, message):
    assert message in refusal("start", *arguments)
    assert client.runs() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"a": NaN}', "holds NaN"),
        (b"[-Infinity]", "holds -Infinity"),
        (b'{"a": {"b": 1, "b": 2}}', "has the key 'b' twice"),
        (b"1e999", "would become inf"),
        (b"1e-999", "would become 0.0"),
        (b"1e99999999999999999999999", "would become inf"),
        (b"12345678901234567890.5", "would become 1.23"),
        (b'"caf\xe9"', "Save it as UTF-8"),
        (b" \r\n", "is empty"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_json_that_cannot_be_taken_as_written_is_refused(tmp_path, content, message):
    (tmp_path / "in.json").write_bytes(content)
    with pytest.raises(InvalidValue, match=message):
        read_json(f"@{tmp_path}/in.json", "The input")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "in.json").write_text('["é",\n19.90, 0.10000000000000001]\n', encoding, newline="\r\n")
    assert read_json(f"@{tmp_path}/in.json", "The input") == ["é", 19.9, 0.1]
