"""An SVG picture that compares policies: a bar chart for each figure, and the distribution of waits."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from html import escape

from pbspy.simulate.results import PolicyResult

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # distinct to the colour-blind too
_DASHES = ("none", "none", "7 3", "2 3", "9 3 2 3")
_GRID = "#dddddd"
_INK = "#222222"
_WIDTH = 900
_LEFT = 110
_RIGHT = 30
_ROW = 24
_CURVE_HEIGHT = 260
_UNITS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))
_TICKS = (1, 10, 60, 600, 3600, 6 * 3600, 86400, 7 * 86400, 30 * 86400, 365 * 86400)


def _duration(seconds: float) -> str:
    size, unit = next((each for each in _UNITS if seconds >= each[0]), _UNITS[-1])
    return f"{round(seconds / size, 1):g} {unit}"


_PANELS: dict[str, tuple[str, Callable[[float], str]]] = {
    "mean_wait_s": ("Mean wait", _duration),
    "max_wait_s": ("Longest wait", _duration),
    "mean_bounded_slowdown": ("Mean bounded slowdown", "{:,.1f}".format),
    "utilisation": ("Utilisation", "{:.1%}".format),
}


def plot(title: str, results: Sequence[PolicyResult]) -> str:
    curves_top = 130 + _ROW * len(results)
    height = curves_top + _CURVE_HEIGHT + 60
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}"'
        f' viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="12" fill="{_INK}">',
        f'<title>{escape(title)}</title><rect width="100%" height="100%" fill="white"/>',
        _text(20, 30, title, 'font-size="16" font-weight="bold"'),
        *_bars(results, 80),
        *_curves(results, curves_top),
        "</svg>\n",
    ]
    return "\n".join(parts)


def _bars(results: Sequence[PolicyResult], top: int) -> Iterator[str]:
    width = (_WIDTH - _LEFT - _RIGHT) / len(_PANELS)
    for row, result in enumerate(results):
        yield _text(_LEFT - 10, top + row * _ROW + 13, result.policy, 'text-anchor="end"')
    for column, (name, (heading, spell)) in enumerate(_PANELS.items()):
        left = _LEFT + column * width
        largest = 1 if name == "utilisation" else max(result.figures[name] for result in results) or 1
        yield _text(left, top - 12, heading, 'font-weight="bold"')
        for row, result in enumerate(results):
            y = top + row * _ROW
            length = max(1, (width - 70) * result.figures[name] / largest)
            yield f'<rect x="{left:.1f}" y="{y}" width="{length:.1f}" height="17" fill="{_COLOURS[row]}"/>'
            yield _text(left + length + 5, y + 13, spell(result.figures[name]))


def _curves(results: Sequence[PolicyResult], top: int) -> Iterator[str]:
    width = _WIDTH - _LEFT - _RIGHT
    bottom = top + _CURVE_HEIGHT
    longest = max(60, *(result.waits[-1] for result in results))
    yield _text(_LEFT, top - 14, "Jobs that waited no longer than a given time", 'font-weight="bold"')
    for percent in range(0, 101, 25):
        y = bottom - _CURVE_HEIGHT * percent / 100
        yield _line(f"{_LEFT},{y} {_LEFT + width},{y}")
        yield _text(_LEFT - 10, y + 4, f"{percent}%", 'text-anchor="end"')
    for tick in (tick for tick in _TICKS if tick <= longest):
        x = _LEFT + width * math.log(tick, longest)
        yield _line(f"{x:.1f},{top} {x:.1f},{bottom}")
        yield _text(x, bottom + 18, _duration(tick), 'text-anchor="middle"')
    yield _text(_LEFT + width / 2, bottom + 42, "Wait (logarithmic scale)", 'text-anchor="middle"')
    for row, result in enumerate(results):
        shares = {
            x: bisect_right(result.waits, round(longest ** (x / width))) for x in range(0, width + 1, 2)
        }
        points = [
            f"{_LEFT + x},{bottom - _CURVE_HEIGHT * n / len(result.waits):.1f}" for x, n in shares.items()
        ]
        yield _line(" ".join(points), row)
    for row, result in enumerate(results):
        x = _LEFT + width - 130
        y = bottom - 18 * (len(results) - row)
        yield _line(f"{x},{y} {x + 28},{y}", row)
        yield _text(x + 34, y + 4, result.policy)


def _line(points: str, row: int | None = None) -> str:
    style = (
        f'"{_GRID}"'
        if row is None
        else f'"{_COLOURS[row]}" stroke-width="2" stroke-dasharray="{_DASHES[row]}"'
    )
    return f'<polyline points="{points}" fill="none" stroke={style}/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'
