"""A layout as a fragment of HTML. It has no script, so it also shows where pages are sanitized."""

import base64
from typing import Any, assert_never

from markupsafe import Markup

from simloader.views.layout.blocks import (
    Block,
    Bullets,
    Code,
    Findings,
    Heading,
    KeyFigures,
    Layout,
    Paragraph,
    Stages,
    Table,
    Title,
    Verdict,
)
from simloader.views.layout.pace_chart import PaceChart
from simloader.views.layout.terminal import as_text
from simloader.views.layout.wait_strip import WaitStrip
from simloader.views.templates import macros_of


def _drawn(block: Block, tags: Any) -> Any:
    match block:
        case Title():
            return tags.paragraph(str(block))
        case Verdict(text) | Paragraph(text, is_strong=True):
            return tags.strong(text)
        case Heading(text):
            return tags.heading(text)
        case Paragraph(text):
            return tags.paragraph(text)
        case Code(text):
            return tags.code(text)
        case KeyFigures(by_label):
            return tags.key_figures(by_label)
        case PaceChart():
            from simloader.views.plots.pace_figure import pace_png

            png = pace_png(block.edges_s, block.samples_per_s, block.marks)
            return tags.table(block) + tags.picture(base64.b64encode(png).decode(), "Samples a second over the run")
        case Table():
            return tags.table(block)
        case Bullets(title, items):
            return tags.titled_bullets(title, items)
        case Findings(findings):
            return tags.bullets([each.message for each in findings])
        case Stages():
            return tags.stages(block)
        case WaitStrip():
            return tags.code(as_text(Layout.of(block)))
    assert_never(block)


def as_html(layout: Layout) -> Markup:
    tags = macros_of("layout.html")
    return Markup(tags.fragment([_drawn(block, tags) for block in layout]))
