"""Results as an SVG: a panel for each workload, with a dot for each system on a logarithmic axis.

A page cannot tell an image its theme, so the chart brings its own background, which follows the browser's.
"""

import math
from collections.abc import Iterator
from html import escape

from results import FLOOR, WORKLOADS, Results, rounded

CAPTIONS = {
    "ping": "one tiny gradient",
    "many": "1,000 small variables",
    "dense": "64 MiB each way",
    "sparse": "4,096 rows each way",
}
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #1f2328 }
.strong { font-weight: 600 } .note { font-size: 12px; fill: #59636e }
.page { fill: #ffffff } .grid { stroke: #d1d9e0 } .stem { stroke-width: 2; opacity: 0.4 }
.ours { fill: #0969da; stroke: #0969da } .rival { fill: #818b98; stroke: #818b98 }
.floor { fill: #ffffff; stroke: #59636e } circle { stroke-width: 1.5 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc } .note { fill: #9198a1 } .page { fill: #0d1117 } .grid { stroke: #30363d }
  .ours { fill: #4493f8; stroke: #4493f8 } .floor { fill: #0d1117; stroke: #9198a1 }
}
"""
MARGIN, TOP, ROW = 16, 48, 22
NAMES_WIDTH, AXIS_WIDTH, VALUES_WIDTH, GAP = 170, 170, 66, 28
PANEL_WIDTH = NAMES_WIDTH + AXIS_WIDTH + VALUES_WIDTH


def duration(microseconds: float, digits: int = 3) -> str:
    unit, size = ("s", 1e6) if microseconds >= 1e6 else ("ms", 1e3) if microseconds >= 1e3 else ("µs", 1)
    return f"{rounded(microseconds / size, digits)} {unit}"


def text(x: float, y: float, content: str, style: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}" text-anchor="{anchor}">{escape(content)}</text>'


def line(x1: float, y1: float, x2: float, y2: float, style: str) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}" class="{style}"/>'


def panel(results: Results, workload: str) -> Iterator[str]:
    times = {system: results.median(system, workload) for system in results.complete_systems()}
    low, high = math.floor(math.log10(min(times.values()))), math.floor(math.log10(max(times.values()))) + 1

    def x_of(exponent: float) -> float:
        return NAMES_WIDTH + AXIS_WIDTH * (exponent - low) / (high - low)

    yield text(0, ROW, workload, "strong")
    yield text(56, ROW, CAPTIONS[workload], "note")
    bottom = ROW * (len(times) + 1.5)
    for exponent in range(low, high + 1):
        yield line(x_of(exponent), ROW * 1.4, x_of(exponent), bottom, "grid")
        if high - low <= 3 or (exponent - low) % 2 == 0:
            yield text(x_of(exponent), bottom + 14, duration(10.0**exponent, 1), "note", "middle")
    for row, system in enumerate(sorted(times, key=times.__getitem__)):
        kind = "floor" if system == FLOOR else "ours" if system.startswith("psd") else "rival"
        weight = "strong" if kind == "ours" else ""
        x, y = x_of(math.log10(times[system])), ROW * (row + 2)
        yield text(0, y + 4, system, weight)
        yield line(NAMES_WIDTH, y, x, y, f"{kind} stem")
        yield f'<circle cx="{x:.1f}" cy="{y}" r="4.5" class="{kind}"/>'
        yield text(PANEL_WIDTH, y + 4, duration(times[system]), weight, "end")


def draw(results: Results) -> str:
    panel_height = ROW * (len(results.complete_systems()) + 3)
    width, height = 2 * (MARGIN + PANEL_WIDTH) + GAP, TOP + 2 * panel_height + MARGIN // 2
    title = "Time of one step: less is better"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img">',
        f"<title>{title}</title>",
        f"<style>{STYLE}</style>",
        f'<rect width="{width}" height="{height}" rx="6" class="page"/>',
        text(MARGIN, 24, title, "strong"),
        text(
            MARGIN, 41, f"Logarithmic axes. One trainer and one server on one host: {results.machine}", "note"
        ),
    ]
    for index, workload in enumerate(WORKLOADS):
        x, y = MARGIN + index % 2 * (PANEL_WIDTH + GAP), TOP + index // 2 * panel_height
        parts += [f'<g transform="translate({x} {y})">', *panel(results, workload), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
