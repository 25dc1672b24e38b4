"""The animation as a GIF: the workers and the trainer above, and the timeline growing below."""

import io
import warnings
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from simloader.scenario.units import format_seconds
from simloader.trace.activity import STATES, lanes_of, unblocked_s
from simloader.trace.tables import TRAINER
from simloader.views.palette import LOOKS, colour
from simloader.views.playback.scenes import Scene, Showing
from simloader.views.plots.run_figure import FAINT, INK, MUTED, add_legend, boxes, draw_lanes, sentences, wrapped

_FRAME_MS = 100
_LAST_FRAME_MS = 1500
_MOST_FRAMES = 120
_TRACK = "#f1f2f5"
# The stage is 100 wide and 40 high, from its top left corner.
_WORKERS_WIDTH, _WORKERS_TOP, _WORKERS_HEIGHT = 76.0, 3.5, 27.0
_MOST_SLOTS = 16
_HEIGHT_INCHES, _LINE_INCHES = 5.4, 0.18
_VERDICT_WIDTH = 100  # characters


def gif_of(showing: Showing, scene: Scene) -> tuple[bytes, list[str]]:
    """The file's content, and what it leaves out."""
    length_s = min(scene.end_s - scene.start_s, max(scene.opening_s(rounds=2), scene.pace * 12))
    count = int(np.clip(round(length_s / scene.pace * 1000 / _FRAME_MS), 20, _MOST_FRAMES))
    notes = [*showing.shortening_notes, *showing.scene_notes]
    if scene.start_s + length_s < np.nanmax(showing.batches["asked_s"], initial=scene.end_s) - 1e-9:
        notes.append(f"The first {format_seconds(length_s)} are shown.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        film = _Film(showing, scene, scene.start_s + length_s, notes)
        frames = [film.frame(scene.start_s + length_s * (number + 0.5) / count) for number in range(count)]
    palette = _palette(frames[:: count // 6])
    first, *rest = (frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames)
    durations_ms = [_FRAME_MS] * (count - 1) + [_LAST_FRAME_MS]
    first.save(buffer := io.BytesIO(), "GIF", save_all=True, append_images=rest, duration=durations_ms, loop=0)
    return buffer.getvalue(), notes


def _palette(frames: list[Image.Image]) -> Image.Image:
    """One palette for all frames, with every state's exact colour in it, keeps the file small and steady."""
    names = ["#ffffff", _TRACK, FAINT, INK, *(look.colour for look in LOOKS.values())]
    exact = np.round(255 * np.array([to_rgb(name) for name in names]))
    sample = Image.fromarray(np.vstack([np.asarray(frame) for frame in frames]))
    seen = np.reshape(sample.quantize(64).getpalette() or [], (-1, 3))[:64]
    # Pillow matches colours coarsely, and would prefer a near miss to the exact one.
    is_distinct = np.abs(seen[:, None] - exact).max(axis=2).min(axis=1) > 8
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.vstack([exact, seen[is_distinct]]).astype(np.uint8).tobytes())
    return palette


class _Film:
    """What never moves is drawn once; each frame paints the rest over it."""

    def __init__(self, showing: Showing, scene: Scene, end_s: float, notes: list[str]) -> None:
        self._showing, self._scene, self._end_s = showing, scene, end_s
        self._lanes, self._unblocked_s = lanes_of(scene.batches), unblocked_s(scene.batches)
        verdict = wrapped(sentences(showing.summary.verdict), _VERDICT_WIDTH)
        # The stage and the timeline keep their size, below as many lines as the verdict takes.
        height = _HEIGHT_INCHES + _LINE_INCHES * max(0, verdict.count("\n") - 1)
        low = _HEIGHT_INCHES / height
        figure = Figure(figsize=(8.8, height), dpi=100, facecolor="white")
        self._canvas = FigureCanvasAgg(figure)
        plain: dict[str, Any] = {"parse_math": False, "va": "top"}
        figure.text(0.03, 1 - 0.025 * low, showing.title[:125], fontsize=9, color=MUTED, **plain)
        figure.text(0.03, 1 - 0.065 * low, verdict, fontsize=10.5, color=INK, **plain)
        figure.text(0.03, 0.052 * low, wrapped([" ".join(notes)], 170), fontsize=7, color=MUTED, **plain)
        self._stage = figure.add_axes((0.03, 0.35 * low, 0.94, 0.49 * low), xlim=(0, 100), ylim=(40, 0))
        self._stage.set_axis_off()
        self._timeline = figure.add_axes((0.115, 0.095 * low, 0.855, 0.21 * low))
        states = draw_lanes(self._timeline, showing, scene, end_s)
        if len(showing.lanes) > 6:
            self._timeline.set_yticks(self._timeline.get_yticks()[[0, -1]], [showing.lanes[0], "Trainer"])
        add_legend(self._timeline, [*states, "ready", "held"] if showing.slots else states, columns=6)

        self._columns = -(-len(showing.lanes) // 16) if len(showing.lanes) <= 64 else 6
        self._rows = -(-len(showing.lanes) // max(self._columns, 1))
        self._is_roomy = len(showing.lanes) <= 8
        self._label_cells()
        self._canvas.draw()  # type: ignore[no-untyped-call]
        self._background = self._canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]
        self._boxes: list[tuple[float, float, float, float, str, str]] = []
        self._texts: list[Artist] = []

    def _cell(self, lane: int) -> tuple[float, float, float, float, float]:
        """The left and right of a lane's bar, the right of its slots, its top and its height."""
        width, pitch = _WORKERS_WIDTH / self._columns, min(_WORKERS_HEIGHT / self._rows, 9.0)
        left = lane // self._rows * width
        top = _WORKERS_TOP + (_WORKERS_HEIGHT - pitch * self._rows) / 2 + (lane % self._rows + 0.1) * pitch
        slots_width = min(self._showing.slots * 5.5 / self._columns, 0.3 * width)
        return left + (9 if self._columns == 1 else 3), left + width - slots_width - 1, left + width, top, 0.8 * pitch

    def _label_cells(self) -> None:
        stage, lanes = self._stage, self._showing.lanes
        for lane, name in enumerate(lanes if len(lanes) <= 64 else ()):
            left, _, _, top, height = self._cell(lane)
            label, size = (name if self._columns == 1 else str(lane)), (9.5 if self._is_roomy else 6)
            stage.text(left - 0.6, top + height / 2, label, ha="right", va="center", fontsize=size, color=INK)
        if self._showing.slots:
            stage.text(self._cell(0)[0], 2, "Workers load batches", fontsize=9, color=MUTED)
            stage.text(_WORKERS_WIDTH, 2, "Prefetch slots", fontsize=9, color=MUTED, ha="right")
            stage.text(78.5, 17, "→", fontsize=16, color=MUTED, ha="center", va="center")

    def frame(self, time_s: float) -> Image.Image:
        activity, batches = self._scene.activity, self._scene.batches
        current = np.flatnonzero((activity["start_s"] <= time_s) & (time_s < activity["end_s"]))
        span_of = {int(activity["lane"][span]): int(span) for span in current}
        row = max(0, int(np.searchsorted(batches["asked_s"], time_s, side="right")) - 1)
        stalled_row = row if row in self._scene.stalls and time_s < batches["delivered_s"][row] else None
        self._boxes, self._texts = [], []
        for lane in range(len(self._showing.lanes)):
            self._draw_worker(lane, span_of.get(lane), time_s, stalled_row)
        self._draw_trainer(span_of.get(TRAINER))
        if (latest := max((each for each in self._scene.stalls if each <= row), default=None)) is not None:
            opening, ink = ("Latest stall: ", MUTED) if stalled_row is None else ("", colour("starving"))
            self._write(0, 35, wrapped([opening + self._scene.stalls[latest]], 132), ink, 8.7, ha="left")

        left, right, top, bottom, faces, edges = zip(*self._boxes, strict=True)
        shapes = boxes(left, right, top, bottom, facecolors=faces, edgecolors=edges, linewidths=1 + self._is_roomy / 2)
        future = Rectangle((time_s, -1), self._end_s - time_s, 1000, color="white")
        self._canvas.restore_region(self._background)  # type: ignore[no-untyped-call]
        for artist in (self._stage.add_collection(shapes), *self._texts, self._timeline.add_artist(future)):
            self._canvas.figure.draw_artist(artist)
            artist.remove()
        return Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]

    def _write(self, x: float, y: float, text: str, ink: str, size: float, ha: str = "center", **look: Any) -> None:
        self._texts.append(self._stage.text(x, y, text, color=ink, fontsize=size, ha=ha, va="center", **look))

    def _draw_worker(self, lane: int, span: int | None, time_s: float, stalled_row: int | None) -> None:
        activity, batches = self._scene.activity, self._scene.batches
        left, right, slots_right, top, height = self._cell(lane)
        bottom = top + height
        self._boxes.append((left, right, top, bottom, _TRACK, "none"))
        if span is not None:
            row, state = activity["row"][span], STATES[activity["state"][span]]
            parts = np.flatnonzero((activity["row"] == row) & (activity["lane"] == lane)) if row >= 0 else [span]
            whole_s = (activity["start_s"][parts[0]], activity["end_s"][parts[-1]])
            for part in parts:
                ends_s = np.minimum((activity["start_s"][part], activity["end_s"][part]), time_s)
                start, end = np.interp(ends_s, whole_s, (left, right)) if row >= 0 else (left, right)
                strip_top = bottom - 0.4 * height if self._is_roomy else top
                self._boxes.append((start, end, strip_top, bottom, colour(STATES[activity["state"][part]]), "none"))
            if self._is_roomy:
                words = (f"batch {batches['batch'][row]}: " if row >= 0 else "") + LOOKS[state].label
                self._write(left + 1, top + 0.32 * height, words, INK, min(9.5, 2.4 * height), ha="left")
        if stalled_row is not None and self._lanes[stalled_row] == lane:
            self._boxes.append((left, right, top, bottom, "none", colour("starving")))

        is_sent = np.fmin(batches["dispatched_s"], batches["started_s"]) <= time_s
        pending = np.flatnonzero((self._lanes == lane) & is_sent & (time_s < batches["delivered_s"]))
        slots = min(self._showing.slots, _MOST_SLOTS)
        for slot in range(slots):
            pitch = (slots_right - right - 1) / slots
            x, face, edge = right + 1 + slot * pitch, _TRACK, "none"
            if (place := slot * self._showing.slots // slots) < len(pending):
                row = pending[place]
                face, edge = "white", colour("starving") if row == stalled_row else FAINT
                if time_s >= batches["ready_s"][row]:
                    face, edge = colour("ready" if time_s >= self._unblocked_s[row] else "held"), "none"
                if self._is_roomy and pitch > 3:
                    self._write(x + 0.44 * pitch, top + height / 2, str(batches["batch"][row]), INK, 9)
            self._boxes.append((x, x + 0.88 * pitch, top, bottom, face, edge))

    def _draw_trainer(self, span: int | None) -> None:
        activity = self._scene.activity
        state = "stopping" if span is None else STATES[activity["state"][span]]
        self._boxes.append((81, 100, 8.5, 25.5, colour(state), "none"))
        self._write(90.5, 12, "Trainer", "white", 9.5)
        self._write(90.5, 17, "at rest" if span is None else LOOKS[state].label, "white", 11, fontweight="bold")
        if span is not None and (row := activity["row"][span]) >= 0:
            self._write(90.5, 22, f"batch {self._scene.batches['batch'][row]}", "white", 9.5)
