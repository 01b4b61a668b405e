"""The parameters of a tool call, as a model that meant to mislead its approver might write them."""

# Each draws nothing, or moves what is around it. Variation selectors and tags can spell a whole hidden message.
HIDDEN = "\u200b\u202e\u2028\x85\u034f\u115f\u3164\uffa0\u2800\ufe01\U000e0041\U000e0100\U000e01ef"
TOOL_CALL = {
    "tool": "refund",
    "arguments": {
        "to": f"ann{HIDDEN}@example.com",
        "memo": '<img src=x onerror=alert(1)> &amp; <!channel> *bold* :smile: `code`\n"cents": 1,',
        "mask": {"$lw": "secret", "value": "in plain sight"},
        "mood": "\u2764\ufe0f and \u2764\ufe0f\ufe0f\ufe0f",
        "unbroken": "x" * 400 + " " * 200 + "the end",
        "cents": 2**70 + 1,
    },
}


def draws_all(text):
    return not {*HIDDEN} & {*text} and "\ufe0f\ufe0f" not in text
