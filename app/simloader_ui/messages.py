"""Text from files and users stays text, and a failure is a message."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

import streamlit as st

from simloader.errors import SimloaderError
from simloader.views.text import printable
from simloader.workspace.controls import naming_boxes, problem_text

_MARKUP = re.compile(r"[\\`*_{}\[\]<>()#+\-.!|~$&=]")
# Streamlit finds addresses, emoji codes and arrows after it has read the escapes; a word joiner hides them.
_FOUND_LATER = re.compile(r":(?=\S)|@|www(?=\.)|-(?=>)|-(?=- )|<(?=[-=])|[>~](?==)", re.IGNORECASE)
# As `literal` has escaped it. Other backticks may be the user's own, and stay.
_QUOTED_COMMAND = re.compile(r"\\`(?:simloader|pip|ulimit) [\w .\\-]+\\`")
_MOST_CHARACTERS = 3000


class NotYetError(Exception):
    """A page has nothing to show yet, and nothing is wrong."""


def literal(text: str) -> str:
    """Markdown that shows `text` as it is."""
    joined = _FOUND_LATER.sub("\\g<0>\u2060", printable(text[:_MOST_CHARACTERS]))
    return "  \n".join(line.strip() for line in _MARKUP.sub(r"\\\g<0>", joined).splitlines())


def said(text: str) -> str:
    """Markdown for one of the package's sentences, which names boxes and shows a quoted command as code."""
    return _QUOTED_COMMAND.sub(lambda command: command[0].replace("\\", ""), literal(naming_boxes(text)))


@contextmanager
def problems_shown() -> Iterator[None]:
    try:
        yield
    except NotYetError as news:
        st.info(literal(str(news)), icon=":material/info:")
    except SimloaderError as error:
        st.error(said(problem_text(error)), icon=":material/error:")
    except Exception as error:
        logging.getLogger("simloader").exception("The app failed")
        st.error(literal(f"simloader itself failed here ({type(error).__name__}). Its terminal has the details."))
