"""Draws the README's chart from the side-by-side results."""

from html import escape

from a2a_grpc.load.report import number
from benchmarks.section import middle
from benchmarks.sections.versus import JS, OURS, OURS_SQLITE, SDK, SDK_SQLITE, WORKLOADS

_ROWS = (OURS, OURS_SQLITE, JS, SDK, SDK_SQLITE)
_LABEL, _BAR, _VALUE, _LINE, _TOP = 150, 220, 65, 22, 56
_PANEL_WIDTH, _PANEL_HEIGHT = _LABEL + _BAR + _VALUE, (len(_ROWS) + 2) * _LINE


def _panel(cells, column):
    """On a linear scale. a2a-sdk on SQLite would flatten the rest, so its bar runs off the end, visibly broken."""
    values = {row: middle(cells, (row, column), "cpu") for row in _ROWS}
    longest = max([value for row, value in values.items() if value and row != SDK_SQLITE], default=1) * 1.2
    yield f'<text x="{_LABEL}" y="14" font-weight="600">{escape(column)}</text>'
    for index, (row, value) in enumerate(values.items(), 1):
        y, width = index * _LINE, max(min((value or 0) / longest, 1) * _BAR, 1)
        colour, weight = ("#0969da", 600) if row in (OURS, OURS_SQLITE) else ("#afb8c1", 400)
        yield f'<text x="{_LABEL - 8}" y="{y + 13}" text-anchor="end" font-weight="{weight}">{escape(row)}</text>'
        yield f'<rect x="{_LABEL}" y="{y}" width="{width:.1f}" height="16" fill="{colour}"/>'
        if value and value > longest:
            yield f'<path d="M{_LABEL + _BAR - 18} {y - 1}l-7 18m14 -18l-7 18" stroke="#fff" stroke-width="3"/>'
        text = number(value) if value else "no result"
        yield f'<text x="{_LABEL + width + 6:.1f}" y="{y + 13}" font-weight="{weight}">{text}</text>'


def render(cells):
    width, height = 2 * _PANEL_WIDTH + 10, _TOP + 2 * _PANEL_HEIGHT
    title = "Server CPU in µs, with 32 calls in flight. Shorter is better."
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}" '
        f'role="img" font-family="system-ui, sans-serif" font-size="12" fill="#1f2328"><title>{title}</title>',
        f'<rect width="{width}" height="{height}" rx="8" fill="#fff"/>',
        f'<text x="20" y="32" font-size="16" font-weight="600">{title}</text>',
    ]
    for index, column in enumerate(WORKLOADS):
        place = f"{10 + index % 2 * _PANEL_WIDTH} {_TOP + index // 2 * _PANEL_HEIGHT}"
        lines += [f'<g transform="translate({place})">', *_panel(cells, column), "</g>"]
    return "\n".join([*lines, "</svg>\n"])
