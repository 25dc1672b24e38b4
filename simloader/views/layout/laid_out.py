"""How a result shows itself in Python."""

from simloader.views.layout.blocks import Layout
from simloader.views.layout.terminal import as_text


class LaidOut:
    """A result whose one layout serves as its repr and as its output in a notebook."""

    def layout(self) -> Layout:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self.layout())

    def _repr_html_(self) -> str:
        from simloader.views.layout.html import as_html

        return str(as_html(self.layout()))
