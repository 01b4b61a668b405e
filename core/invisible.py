"""Characters that draw nothing, or that move others. A person who approves a value must be shown each of them."""

import json
import re
import unicodedata

# Unicode files these under letters, marks and symbols, so they count as printable: fillers, the blank Braille cell,
# and variation selectors, of which a row can spell a whole message.
_BLANK = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]"
)
_EMOJI_STYLE = "\ufe0f"
_NOT_PLAIN = re.compile(r"[^ -~\n]")


def is_invisible(text: str, at: int) -> bool:
    character = text[at]
    if character == _EMOJI_STYLE and at and unicodedata.category(text[at - 1]) == "So":
        return False  # it is part of an emoji
    return bool(_BLANK.match(character)) or not (character.isprintable() or unicodedata.category(character) == "Zs")


def escaped(character: str) -> str:
    """As JSON writes it, so that within a JSON string it means the same value."""
    return json.dumps(character)[1:-1]


def visible(text: str) -> str:
    """The text with its invisible characters escaped, except for line feeds."""
    return _NOT_PLAIN.sub(lambda found: escaped(found[0]) if is_invisible(text, found.start()) else found[0], text)
