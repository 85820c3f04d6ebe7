"""Bar charts as SVG, each panel to its own scale."""

from collections.abc import Mapping
from html import escape

from protocol.text import one_line

_COLOURS = ("#1f6f8b", "#e0a030", "#b5443c")
_WIDTH, _LABELS, _LONGEST_BAR, _ROW, _GAP = 760, 190, 470, 22, 18


def bar_chart(panels: Mapping[str, Mapping[str, float]]) -> str:
    """`panels` maps each title to its bars, by label."""
    parts, y = [], 8
    for title, bars in panels.items():
        y += _ROW
        parts.append(f'<text x="12" y="{y - 6}" font-weight="bold">{escape(one_line(title))}</text>')
        scale = _LONGEST_BAR / (max(bars.values(), default=0) or 1)
        for number, (label, value) in enumerate(bars.items()):
            length, colour = value * scale, _COLOURS[number % len(_COLOURS)]
            figure = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
            parts += [
                f'<text x="{_LABELS - 8}" y="{y + 14}" text-anchor="end">{escape(one_line(label))}</text>',
                f'<rect x="{_LABELS}" y="{y + 2}" width="{max(length, 1):.1f}" height="{_ROW - 6}" fill="{colour}"/>',
                f'<text x="{_LABELS + length + 6:.1f}" y="{y + 14}">{figure}</text>',
            ]
            y += _ROW
        y += _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
        'font-family="sans-serif" font-size="13">\n'
        '<rect width="100%" height="100%" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )
