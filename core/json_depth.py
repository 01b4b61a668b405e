"""How deep Python's JSON parser goes depends on its version: from 3.14 on, as deep as the stack allows.

What reads the parsed value does not go that far, and a verdict on a text must be the same on every Python. So the
depth is measured first.
"""

import json
import re
from itertools import accumulate

# Far above each of our limits on nesting, and within the reach of Python 3.11.
_DEEPEST = 800
# A string that never ends runs to the end of the text, so nothing is scanned twice.
_NO_BRACKETS = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_STEPS = {"[": 1, "{": 1, "]": -1, "}": -1}


def shallow(content: bytes | str) -> str:
    """The text, decoded as `json.loads` would. If it is nested too deeply, raises `RecursionError` as that would."""
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content), "surrogatepass")
    if text.count("[") + text.count("{") > _DEEPEST:
        depths = accumulate(map(_STEPS.__getitem__, _NO_BRACKETS.sub("", text)))
        if max(depths, default=0) > _DEEPEST:
            raise RecursionError
    return text
