"""The README's chart. It has a background of its own, so that it reads on a light page and on a dark one."""

from collections.abc import Iterator, Mapping

_NAMES = {"ledgerwork": "Ledgerwork", "absurd": "Absurd", "dbos": "DBOS"}
_PANEL, _LABEL, _BAR, _ROW = 400, 90, 230, 24


def draw(medians: Mapping[str, Mapping[str, float]], width: int) -> str:
    panels = {
        "steps_per_s": ("Steps a second", "more", ",.0f"),
        "idle_p50_ms": ("A lone run of five steps, ms", "less", ".1f"),
        "fan_out_ms": (f"A fan-out of {width:,} steps, ms", "less", ",.0f"),
        "bytes_per_step": ("Stored bytes a step", "less", ",.0f"),
    }
    height = 48 + _ROW * len(medians)
    size = f'width="{2 * _PANEL + 20}" height="{2 * height + 16}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#1f2933">',
        f'<rect {size} rx="8" fill="#f8f9fb"/>',
    ]
    for index, (figure, (title, better, spec)) in enumerate(panels.items()):
        parts.append(f'<g transform="translate({20 + index % 2 * _PANEL} {index // 2 * height})">')
        parts.append(f'<text y="30"><tspan font-weight="bold">{title}</tspan> ({better} is better)</text>')
        parts += [*_bars({_NAMES[name]: figures[figure] for name, figures in medians.items()}, spec), "</g>"]
    return "\n".join([*parts, "</svg>\n"])


def _bars(values: Mapping[str, float], spec: str) -> Iterator[str]:
    for row, (name, value) in enumerate(values.items()):
        top, length = 42 + row * _ROW, round(_BAR * value / max(values.values()))
        colour = "#1d6f5f" if name == "Ledgerwork" else "#a9b2bd"
        yield f'<text y="{top + 13}">{name}</text>'
        yield f'<rect x="{_LABEL}" y="{top}" width="{length}" height="17" rx="2" fill="{colour}"/>'
        yield f'<text x="{_LABEL + length + 6}" y="{top + 13}">{value:{spec}}</text>'
