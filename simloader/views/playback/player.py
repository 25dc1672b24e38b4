"""The player that the app, the report and notebooks share: its script, its style and its data."""

import json
from typing import Any

import numpy as np

from simloader.trace.activity import PAUSES, STATES, lanes_of, unblocked_s
from simloader.trace.tables import Columns
from simloader.views.palette import LOOKS
from simloader.views.playback.scenes import Scene, Showing
from simloader.views.templates import asset

_SCRIPTS = ("drawing.js", "scene.js", "stage.js", "waits.js", "timeline.js", "player.js")
_BATCH_COLUMNS = ("epoch", "batch", "dispatched_s", "started_s", "ready_s", "asked_s", "delivered_s", "wait_s")


def player_script() -> str:
    """Defines `mountPlayer(root, data)`, which brings the markup of player.html to life."""
    return "\n".join(map(asset, _SCRIPTS))


def player_data(showing: Showing) -> str:
    """JSON that is safe inside a script element."""
    scenario = showing.scenario
    data = {
        "kind": showing.kind,
        "states": STATES,
        "pauses": PAUSES,
        "looks": {state: look._asdict() for state, look in LOOKS.items()},
        "lanes": showing.lanes,
        "slots": showing.slots,
        "cores": scenario.machine.cores if scenario else None,
        "batchCount": len(showing.batches["wait_s"]),
        "hasEpochs": showing.has_epochs,
        "waits": _lists(showing.waits),
        "scenes": [_scene_data(scene) for scene in showing.scenes],
        "notes": showing.notes,
    }
    return json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def _scene_data(scene: Scene) -> dict[str, Any]:
    batches = {name: scene.batches[name] for name in _BATCH_COLUMNS}
    return {
        "title": scene.title,
        "start_s": scene.start_s,
        "end_s": scene.end_s,
        "pace": scene.pace,
        "opening_s": scene.opening_s(rounds=4),
        "firstRow": scene.first_row,
        "batches": _lists(batches | {"lane": lanes_of(scene.batches), "unblocked_s": unblocked_s(scene.batches)}),
        "activity": _lists(scene.activity),
        "queue": _lists(scene.queue),
        "usage": _lists(scene.usage),
        "stalls": scene.stalls,
        "stallMoments_s": {row: round(moment_s, 8) for row, moment_s in scene.stall_moments_s.items()},
    }


def _lists(columns: Columns) -> dict[str, list[Any]]:
    """What is not known becomes null."""
    return {
        name: np.where(np.isfinite(values), values.round(7).astype(object), np.array(None)).tolist()
        if values.dtype.kind == "f"
        else values.astype(int).tolist()
        for name, values in columns.items()
    }
