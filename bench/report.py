"""Writes the table of docs/performance.md, and draws its chart."""

from __future__ import annotations

import html
import math
import re
from pathlib import Path

from rig import Row

HEADER = "| Work | stowbox | Peer | Target | Met |\n|---|---|---|---|---|\n"
WIDTH, LINE, MIDDLE, PIXELS_A_DOUBLING = 900, 28, 680, 34


def write(docs: Path, rows: list[Row], is_whole: bool) -> None:
    """Updates the page and the chart. A partial run keeps the table's other rows."""
    page = docs / "performance.md"
    before, rest = page.read_text().split(HEADER)
    old, after = rest.split("\n\n", 1)
    lines = [*([] if is_whole else old.splitlines()), *map(str, rows)]
    table = list({cells(line)[0]: line for line in lines}.values())
    page.write_text(before + HEADER + "\n".join(table) + "\n\n" + after)
    (docs / "images/performance.svg").write_text(chart([cells(line) for line in table]))


def cells(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip("|").split("|")]


def chart(table: list[list[str]]) -> str:
    """Draws a bar for each row that compares a time with another program's."""
    shapes: list[str] = []
    for work, figure, peer, *_ in table:
        ratio = re.search(r", ([\d.]+)×( faster)?$", figure)
        name = re.fullmatch(r"([^:]+?) [\d.,]+ ms", peer)
        if ratio and name:
            speed = float(ratio[1]) if ratio[2] else 1 / float(ratio[1])
            shapes.append(bar(len(shapes) + 1, f"{work} ({name[1]})".replace("`", ""), speed))
    height = (len(shapes) + 1) * LINE + 8
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" '
        'font-family="system-ui, sans-serif" font-size="13" fill="#1f2328">\n'
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>\n'
        f'<text x="{MIDDLE - 8}" y="19" text-anchor="end" fill="#59636e">slower</text>\n'
        f'<text x="{MIDDLE + 8}" y="19" fill="#59636e">faster than the peer</text>\n'
        f'<path d="M{MIDDLE} 6V{height - 6}" stroke="#59636e"/>\n' + "".join(shapes) + "</svg>\n"
    )


def bar(number: int, label: str, speed: float) -> str:
    top, end = number * LINE, MIDDLE + math.log2(speed) * PIXELS_A_DOUBLING
    colour = "#1a7f64" if speed >= 1 else "#bc6c25"
    return (
        f'<text x="8" y="{top + 18}">{html.escape(label)}</text>'
        f'<path d="M{MIDDLE} {top + 14}H{end:.0f}" stroke="{colour}" stroke-width="16"/>'
        f'<text x="{max(end, MIDDLE) + 6:.0f}" y="{top + 18}">{max(speed, 1 / speed):.1f}×</text>\n'
    )
