"""One colour and one name for each state, in every view. The main hues are Okabe and Ito's colour-blind-safe set."""

from typing import NamedTuple


class Look(NamedTuple):
    label: str
    colour: str


LOOKS = {
    "reading": Look("reading", "#0072b2"),
    "delay": Look("waiting in the dataset", "#56b4e9"),
    "core_wait": Look("waiting for a core", "#f0e442"),
    "computing": Look("computing", "#e69f00"),
    "handing_over": Look("handing over", "#cc79a7"),
    "loading": Look("loading", "#6c8ead"),
    "slots_full": Look("idle: slots full", "#b8bcc4"),
    "starting": Look("starting", "#70747c"),
    "stopping": Look("stopping", "#70747c"),
    "training": Look("training", "#009e73"),
    "starving": Look("waiting for data", "#d55e00"),
    "validating": Look("validating", "#999933"),
    "evaluating": Look("evaluating", "#999933"),
    "saving": Look("saving a checkpoint", "#882255"),
    "pausing": Look("busy with another line", "#44aa99"),
    # Of a finished batch
    "ready": Look("ready", "#8fdcc2"),
    "held": Look("held back for order", "#8a6fd1"),
}
# Two runs side by side: the one in hand keeps the colour of waiting, and the other is drawn in this.
OTHER_RUN = "#0072b2"


def colour(state: str) -> str:
    return LOOKS[state].colour
