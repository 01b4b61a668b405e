"""Labels: short texts by which runs are found. They are stored as one payload, so that they can be erased."""

from collections.abc import Iterable, Mapping
from uuid import UUID

from ledgerwork.core import payloads
from ledgerwork.core.errors import InvalidValue
from ledgerwork.core.names import check_name

Labels = Mapping[str, str | int | UUID]

# Each label is a row and an index entry for the run and for each of its children.
MOST_LABELS = 20
# With a value and a run's id, a name has to fit in one index entry.
LONGEST_LABEL_NAME = 63


def check_labels(labels: object) -> dict[str, str]:
    """A whole number or a UUID counts as its text, so that it is found whichever way it is given."""
    if not isinstance(labels, Mapping):
        raise InvalidValue(f'labels is a mapping, such as {{"customer": "c-42"}}, and not a {type(labels).__name__}.')
    if len(labels) > MOST_LABELS:
        raise InvalidValue(f"There are {len(labels):,} labels; the limit is {MOST_LABELS}.")
    return dict(sorted(_label(name, value) for name, value in labels.items()))


def _label(name: object, value: object) -> tuple[str, str]:
    name = check_name(name, "A label's name")
    if len(name) > LONGEST_LABEL_NAME or "=" in name or name != name.strip():
        rule = f"up to {LONGEST_LABEL_NAME} characters, with no = and no spaces around them"
        raise InvalidValue(f"{name!r} cannot name a label. Use {rule}.")
    is_id = isinstance(value, UUID) or (isinstance(value, int) and not isinstance(value, bool))
    return name, check_name(str(value) if is_id else value, f"The label {name!r}")


def encode_labels(labels: object) -> bytes | None:
    """One set of labels has one spelling."""
    return payloads.dump(checked) if labels is not None and (checked := check_labels(labels)) else None


def read_labels(texts: Iterable[str] | None, *, exact: bool = False) -> dict[str, str]:
    """From `name=value` texts. Spaces around a value are taken for a person's, unless it is `exact`."""
    found: dict[str, str] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InvalidValue(f"Write a label as name=value. {text[:100]!r} has no =.")
        value = value if exact else value.strip()
        if found.setdefault(name.strip(), value) != value:
            raise InvalidValue(f"The label {name.strip()[:100]!r} is given two values, and a run has one.")
    return check_labels(found)
