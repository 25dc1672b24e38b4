"""The app's entry point. To add a page, put a script in screens/ and list it here."""

import streamlit as st

from simloader_ui import item_list, sidebar, state, widgets
from simloader_ui.messages import problems_shown

PAGES = {
    "watch": "Watch",
    "advice": "Advice",
    "what_if": "What if",
    "plan": "Plan",
    "compare": "Compare",
    "stories": "Stories",
    "from_a_log": "From a log",
    "your_pipeline": "Your pipeline",
}
_STYLE = """<style>
.stMainBlockContainer { padding: 4.2rem 2rem 3rem; max-width: 1400px; }
[data-testid=stSidebar] [data-testid=stNumberInputClearButton] { display: none; }
[class*=st-key-unseen-], div:has(> .st-key-unseen-script) { display: none; }
@media (max-width: 640px) {
  .stMainBlockContainer { padding-inline: 1rem; }
  .stHtml table { font-size: 0.85rem; }
  .stHtml table :is(th, td) {
    min-width: 4rem !important; padding-inline: 0 8px !important; white-space: normal !important;
  }
  .stHtml td { overflow-wrap: anywhere; }
}
</style>"""

# The icon is an emoji because the browser would fetch a Material one from another host.
st.set_page_config(page_title="simloader", page_icon="⏳", layout="wide", initial_sidebar_state=330)
st.html(_STYLE)
page = st.navigation([st.Page(f"screens/{name}.py", title=title) for name, title in PAGES.items()], position="top")
name = page.url_path or "watch"
# When a control moves, the new picture goes out ahead of the hundred elements of the sidebar.
picture_first = "visit" in st.session_state and name == "watch"
with st.container(), problems_shown():
    state.begin()
state.write_url()
with st.container():  # always there, so that what follows keeps its place
    item_list.notices(name)
if not picture_first:
    sidebar.show(name)
with problems_shown():
    page.run()
widgets.ask_receipt("page")
if picture_first:
    sidebar.show(name)
state.visit().items.sync()
