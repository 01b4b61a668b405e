"""Describing a text by the parts that it shares with others."""

from collections.abc import Iterator, Sequence

# Literal text, or the characters from start to end of the source with that index.
Piece = str | tuple[int, int, int]

# A shorter match would save less than its reference costs.
_PROBE = 48
# Each piece costs a search of the sources, so past this many the rest is taken as it is.
_MOST_PIECES = 64


def pieces(text: str, sources: Sequence[str]) -> Iterator[Piece]:
    """Pieces that join to `text`. The search takes longer strides while it finds nothing, so its cost stays linear."""
    done = at = matches = 0
    stride, resume = _PROBE // 2, [0] * len(sources)
    while at + _PROBE <= len(text) and matches < _MOST_PIECES // 2:
        found = max(_matches(text, at, sources, resume), default=None)
        if found is None:
            at, stride = at + stride, stride + stride // 4
            continue
        length, index, start = found
        source = sources[index]
        back = _shared(text[done:at][::-1], source[max(start - (at - done), 0) : start][::-1])
        if at - back > done:
            yield text[done : at - back]
        yield index, start - back, start + length
        done = at = at + length
        resume[index], stride, matches = start + length, _PROBE // 2, matches + 1
    if done < len(text):
        yield text[done:]


def _matches(text: str, at: int, sources: Sequence[str], resume: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """The length, source and start of a match in each source. A growing list goes on where its last match ended."""
    probe = text[at : at + _PROBE]
    for index, source in enumerate(sources):
        for start in {source.find(probe, resume[index]), source.find(probe)} - {-1}:
            yield _shared(text[at:], source[start:]), index, start


def _shared(one: str, other: str) -> int:
    """The length of their common beginning."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle - 1)
    return low
