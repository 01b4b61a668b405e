"""Whether a chat message asks to stop a run.

A message and each stop word are both reduced to a list of plain words, so case, accents, full-width forms and
punctuation make no difference, except that a compound is one word. Scripts that are written without spaces are
compared a character at a time.
"""

import re
import unicodedata
from collections.abc import Iterable, Sequence

DEFAULT_STOP_WORDS = ("stop", "cancel", "abort", "halt", "停止", "取消", "中止")

Words = tuple[str, ...]

# Anything longer is a request of its own, and only its beginning is looked at.
_LONGEST = 200
_COURTESIES = (
    *("please", "pls", "plz", "thanks", "thank you", "now", "it", "this", "that"),
    *("请", "請", "一下", "吧", "了", "啊", "马上", "馬上", "立即", "立刻", "快", "谢谢", "謝謝"),
    *("して", "ください", "下さい", "お願いします"),
)
# What follows one of these is usually its object, as in "cancel order 42", unless punctuation comes between.
_TRANSITIVE = ("cancel", "abort", "halt", "取消", "中止")
# In a run's thread, these objects can only mean the run.
_THE_RUN = (
    *("the", "my", "our", "your", "current", "whole", "all", "everything", "right", "away", "immediately", "for me"),
    *("run", "job", "task", "workflow", "one", "这个", "這個", "这次", "這次", "当前", "任务", "任務", "运行", "運行"),
)
# What joins the parts of one word or name, as in "stop-loss", "stop_words" and "stop.py".
_JOINER = re.compile(r"(?<=[a-z0-9])[-\u2010_/.'\u2019](?=[a-z0-9])")
_ACCENTS = re.compile("[\u0300-\u036f\ufe00-\ufe0f]")
_EMOJI_NAME = re.compile(r":[a-z0-9_+-]+:")
_END_OF_CLAUSE = re.compile(r"[,;!?\n、。]|\.(?![a-z0-9])|\s[-\u2013]\s|\u2014")


def words_of(text: str) -> Words:
    bare = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()))
    return tuple("".join(map(_spaced, _JOINER.sub("", bare))).split())


def _spaced(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] not in "LNM":
        return "" if category == "Cf" else " "
    return f" {character} " if unicodedata.east_asian_width(character) == "W" else character


_COURTESY_WORDS, _TRANSITIVE_WORDS = [*map(words_of, _COURTESIES)], {*map(words_of, _TRANSITIVE)}
_THE_RUN_WORDS = [*map(words_of, _THE_RUN)]


def is_stop(text: str, stop_words: Iterable[str], *, in_thread: bool) -> bool:
    """Outside a thread, the message must say nothing else, since "stop the staging server" is an ordinary request."""
    wanted = [words for words in map(words_of, stop_words) if words]
    if len(text) > _LONGEST and not in_thread:
        return False
    text = unicodedata.normalize("NFKC", text[:_LONGEST])
    # A chat writes an emoji as its name. That is decoration, unless it has been made a stop word.
    return any(_asks(spelled, wanted, in_thread) for spelled in (text, _EMOJI_NAME.sub(" ", text)))


def _asks(text: str, wanted: list[Words], in_thread: bool) -> bool:
    found, rest = _opening(words_of(text), wanted)
    if not (found and rest and in_thread):
        return bool(found and not rest)
    if not {*found} <= _TRANSITIVE_WORDS:
        return True
    clauses = (text, *(text[: end.start()] for end in _END_OF_CLAUSE.finditer(text)))
    openings = (_opening(words_of(clause), wanted) for clause in clauses)
    return any(found and not _opening(rest, _THE_RUN_WORDS)[1] for found, rest in openings)


def _opening(words: Words, wanted: Sequence[Words]) -> tuple[list[Words], Words]:
    """The stop words that a message begins with, and what is left of it after those and any courtesies."""
    known = sorted([*wanted, *_COURTESY_WORDS], key=len, reverse=True)
    found = []
    while first := next((each for each in known if words[: len(each)] == each), None):
        found += [first] if first in wanted else []
        words = words[len(first) :]
    return found, words
