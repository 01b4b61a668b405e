"""From text to `Syntax`, with syntax errors that say what was probably meant."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from itertools import pairwise
from typing import Any

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from ledgerwork.core.durations import read_ms
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.formats.bloge.grammar import GRAMMAR, INTERPOLATION, STRING
from ledgerwork.core.formats.bloge.source import ABSENT, Syntax, Wrong

# Blocks, brackets and operators within one another. It keeps all later recursion well inside Python's stack.
DEEPEST = 64
LONGEST_WORD = 100

_UNSUPPORTED = ("session", "state_machine", "agent", "stream", "script", "exit")
_STRING_OR_COMMENT = re.compile(rf'{STRING}|".*|//.*|/\*')
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_PIECE = re.compile(rf"{INTERPOLATION}|(?:\\u[0-9a-fA-F]{{4}})+|\\.|[^\\$]+|\$")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f"} | {same: same for same in "\"'\\/$"}
_TERMINALS = {"NAME": "a name", "STRING": "a string", "$END": "the end"}


def parse(text: str) -> Syntax:
    """Raises `Wrong` at the first syntax error."""
    return _parse("".join(_without_comments(text)), "file", 0, 0)


@cache
def _lark() -> Lark:
    return Lark(GRAMMAR, parser="lalr", start=["file", "expr"], propagate_positions=True)


def _without_comments(text: str) -> Iterator[str]:
    """Comments nest, which no token can express. They become spaces, so that everything keeps its place."""
    done = 0
    while found := _STRING_OR_COMMENT.search(text, done):
        start, end = found.span()
        if found.group() == "/*":
            depth, edges = 1, _COMMENT_EDGE.finditer(text, end)
            while depth:
                if not (edge := next(edges, None)):
                    raise Wrong(start, "syntax", "This comment is never closed with */.")
                depth, end = depth + (1 if edge.group() == "/*" else -1), edge.end()
        yield text[done:end] if text[start] == '"' else text[done:start] + " " * (end - start)
        done = end
    yield text[done:]


def _parse(text: str, start: str, offset: int, depth: int) -> Syntax:
    parser: Any = _lark().parse_interactive(text, start)
    recent: deque[Token] = deque(maxlen=5)
    try:
        for token in parser.iter_parse():
            recent.append(token)
            # A script's body is another language and would not parse, so it is refused here.
            if token == "{" and len(recent) == 5 and (recent[0], recent[2], recent[3]) == ("node", ":", "script"):
                raise _unsupported(recent[3], offset)
        tree = parser.feed_eof()
    except UnexpectedCharacters as error:
        raise _stray(text, error.pos_in_stream or 0, offset) from None
    except UnexpectedToken as error:
        if error.token.type == "$END":
            detail = f"Expected {_spell(parser.accepts())}, but the {'file' if start == 'file' else '${...}'} ends."
            raise Wrong(offset + len(text.rstrip()), "syntax", detail) from None
        before = [token for token in recent if token is not error.token]
        loose = _loose_unit([*before[-2:], error.token], offset)
        raise loose or _unexpected(error.token, before[-1:], parser.accepts(), offset) from None
    return _convert(tree, offset, depth)


def _stray(text: str, at: int, offset: int) -> Wrong:
    if text[at] == '"':
        return Wrong(offset + at, "syntax", "This string, or a ${ in it, is not closed on its line.")
    hint = {"#": " A comment begins with //.", ";": " Entries need no separator."}.get(text[at], "")
    if text[at] in "'\u2018\u2019\u201c\u201d":
        hint = ' Strings go between plain double quotes: "...".'
    return Wrong(offset + at, "syntax", f"{text[at]!r} means nothing here.{hint}")


def _unsupported(word: Token, offset: int) -> Wrong:
    return Wrong(offset + (word.start_pos or 0), "unsupported", f"`{word}` is not supported.")


def _loose_unit(tokens: list[Token], offset: int) -> Wrong | None:
    """Detect `5 s`, where the unit is parsed as the name of the next entry."""
    for number, word in pairwise(tokens):
        if (number.type, word.type) == ("NUMBER", "NAME") and number.line == word.line:
            with suppress(InvalidValue):
                if read_ms(text := f"{number} {word}", "duration") is not None:
                    detail = f'Write this duration with no space, as {number}{word}, or in quotes, as "{text}".'
                    return Wrong(offset + (number.start_pos or 0), "syntax", detail)
    return None


def _unexpected(token: Token, before: list[Token], accepted: set[str], offset: int) -> Wrong:
    # Where an option may begin, any word parses as its name, and the error shows only at the next token.
    suspects = [*before, token] if "EQUALS" in accepted else [token]
    for word in suspects:
        if word in _UNSUPPORTED:
            return _unsupported(word, offset)
    found = str(token)[:40]
    for word in (word for word in suspects if word.type == "NAME" and len(word) <= LONGEST_WORD):
        keywords = _literals(accepted if word is token else (terminal.name for terminal in _lark().terminals))
        if close := get_close_matches(str(word), keywords, n=1, cutoff=0.7):
            detail = f"{str(word)!r} is not known here. Did you mean {close[0]!r}?"
            return Wrong(offset + (word.start_pos or 0), "syntax", detail)
    return Wrong(offset + (token.start_pos or 0), "syntax", f"Expected {_spell(accepted)}, but found {found!r}.")


def _literals(terminals: Iterable[str]) -> list[str]:
    patterns = (_lark().get_terminal(name).pattern for name in terminals if name not in _TERMINALS)
    return sorted(pattern.value for pattern in patterns if pattern.type == "str")


def _spell(accepted: set[str]) -> str:
    literals = _literals(accepted)
    kinds = [kind for name, kind in _TERMINALS.items() if name in accepted]
    if "NAME" in accepted:
        literals = [literal for literal in literals if not literal.isidentifier()]
    if accepted & {"NUMBER", "PLUS"}:
        kinds = ["an operator" if "PLUS" in accepted else "a value"]
        literals = [literal for literal in literals if literal.isidentifier() or literal in ("}", "]", ")", ":", "->")]
    return " or ".join([*kinds, *map(repr, literals)])


def _convert(tree: Tree[Any] | Token | None, offset: int, depth: int) -> Syntax:
    if tree is None:
        return ABSENT
    if isinstance(tree, Token):
        at = offset + (tree.start_pos or 0)
        if tree.type == "STRING":
            return Syntax("string", at, at + len(tree), parts=tuple(_pieces(str(tree), at, depth)))
        if len(tree) > LONGEST_WORD:
            raise Wrong(at, "word-length", f"A name or number may have at most {LONGEST_WORD} characters.")
        return Syntax(tree.type.lower(), at, at + len(tree), str(tree))
    at, end = (offset + getattr(tree.meta, edge, 0) for edge in ("start_pos", "end_pos"))
    if depth > DEEPEST:
        raise Wrong(at, "nesting", f"This is nested more than {DEEPEST} levels deep. Name a part of it in a transform.")
    parts = tuple(_convert(child, offset, depth + 1) for child in tree.children)
    if tree.data in ("name", "variable"):
        return parts[0]._replace(kind=str(tree.data))
    return Syntax(str(tree.data), at, end, parts=parts)


def _pieces(quoted: str, offset: int, depth: int) -> Iterator[Syntax]:
    """The plain text in a string, and the expressions between."""
    for found in _PIECE.finditer(quoted, 1, len(quoted) - 1):
        text, at = found.group(), offset + found.start()
        if text.startswith("${"):
            yield _parse(text[2:-1], "expr", at + 2, depth + 1)
            continue
        try:
            if text.startswith("\\u"):
                text = bytes.fromhex(text.replace("\\u", "") or "?").decode("utf-16-be")
            elif text.startswith("\\"):
                text = _ESCAPES[text[1]]
        except (KeyError, ValueError):
            raise Wrong(at, "syntax", f"{text[:12]} is not a valid escape. Write a backslash as \\\\.") from None
        yield Syntax("text", at, offset + found.end(), text)
