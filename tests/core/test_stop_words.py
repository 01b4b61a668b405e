# ruff: noqa: RUF001  (full-width forms are what is tested)
import pytest

from ledgerwork.core.stop_words import DEFAULT_STOP_WORDS, is_stop

ALWAYS = [
    *("stop", "STOP!!", "please cancel it", "abort, now", "*stop*", "_Stop_ :pray:", "stop stop stop", "`halt`"),
    *(
        "ＳＴＯＰ！",
        "st\u200bop",
        "stop 🛑",
        "\u3000停止\u3000",
        "停止！",
        "「停止」",
        "请停止一下吧。",
        "停止停止",
        "stop吧",
    ),
    *("停止してください", "取消"),
]
IN_A_THREAD = [
    "stop the staging server",
    "cancel, wrong topic",
    "Please, abort! It is wrong",
    "停止任务",
    "取消，搞错了",
    *("cancel this run", "Please abort the current job now!", "halt everything", "cancel the run, it is wrong"),
    *("cancel - wrong topic", "取消这个任务"),
]
NEVER = [
    *("cancel order 42", "cancel order 42, please", "stopwatch prices", "don't stop", "", "please", "!?"),
    *("不要停止", "取消订单42", "the bus stop", ":pray:"),
    *("stop-loss is 5%", "stop_words is a list", "stop.py fails", "stop/start times", "Stop-Loss", "cancel.py"),
    *("cancel the order", "cancel the run of 500 flyers", "cancel my subscription, please", "the run"),
]


@pytest.mark.parametrize("text", [*ALWAYS, *IN_A_THREAD, *NEVER])
def test_what_counts_as_stop(text):
    found = [is_stop(text, DEFAULT_STOP_WORDS, in_thread=in_thread) for in_thread in (False, True)]
    assert found == [text in ALWAYS, text not in NEVER]


@pytest.mark.parametrize(
    ("word", "text"),
    [("Arrête", "ARRETE !"), ("ストップ", "ｽﾄｯﾌﾟ"), ("стоп", "Стоп."), ("रुको", "रुको!"), (":no_entry:", ":no_entry:")],
)
def test_a_word_of_ones_own_is_matched_in_the_same_way(word, text):
    assert is_stop(text, [word], in_thread=False) and not is_stop("stop", [word], in_thread=True)


def test_a_long_request_is_not_cut_down_to_a_stop():
    assert not is_stop("stop" + " " * 500 + "the staging server", DEFAULT_STOP_WORDS, in_thread=False)
