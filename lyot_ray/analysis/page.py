"""The report as one self-contained HTML page. Users' text stays text in it."""

import base64
from collections.abc import Iterable
from html import escape

from lyot_ray.analysis.figures.style import Drawing
from lyot_ray.analysis.tables import Table

PIXELS_AN_INCH = 130
STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2024; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin: 2.2rem 0 .5rem }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .2rem 1.1rem .2rem 0; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #1c2024 }
td { border-bottom: 1px solid #e4e6e9 }
.number { text-align: right }
.note, details table { color: #555c64; font-size: .88rem; margin: .3rem 0 }
figure { margin: 0 }
img { max-width: 100% }
.warning { border-left: 3px solid #d55e00; padding-left: .6rem }
summary { cursor: pointer }
.question { border-top: 1px solid #e4e6e9; margin: .8rem 0 }
.question p { margin: .3rem 0; white-space: pre-wrap; overflow-wrap: anywhere }
.texts { display: flex; gap: 1rem }
.texts > div { flex: 1; min-width: 0; border-left: 3px solid #d55e00; padding-left: .6rem }
.texts > .right { border-color: #009e73 }
pre { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; font-size: .85rem }
"""


def page_html(title: str, parts: Iterable[str]) -> str:
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        + "\n".join(parts)
        + "\n</html>\n"
    )


def figure_html(drawing: Drawing, title: str, png: bytes) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    width = round(PIXELS_AN_INCH * drawing.figure.get_figwidth())
    warnings = "".join(f'<p class="note warning">{escape(w)}</p>' for w in drawing.warnings)
    return (
        f'<h2>{escape(title)}</h2>\n<figure><img alt="{escape(drawing.title)}" width="{width}" '
        f'src="{source}">\n<figcaption><p class="note">{escape(drawing.caption)}</p>{warnings}'
        "</figcaption></figure>"
    )


def folded_html(summary: str, tables: Iterable[Table]) -> str:
    inner = "".join(map(table_html, tables))
    return f"<details><summary>{escape(summary)}</summary>{inner}</details>"


def table_html(table: Table) -> str:
    classes = [' class="number"' if numeric else "" for numeric in table.numeric_columns()]
    lines = []
    for index, row in enumerate(table.text_rows()):
        tag = "td" if index else "th"
        cells = (
            f"<{tag}{kind}>{escape(text)}</{tag}>" for kind, text in zip(classes, row, strict=True)
        )
        lines.append(f"<tr>{''.join(cells)}</tr>")
    title = f"<h2>{escape(table.title)}</h2>" if table.title else ""
    notes = "".join(f'<p class="note">{escape(note)}</p>' for note in table.notes)
    if table.command:
        purpose, command = map(escape, table.command)
        notes += f'<p class="note">{purpose} <code>{command}</code></p>'
    return f'{title}<div class="scroll"><table>{"".join(lines)}</table></div>{notes}'
