"""Ends the trial of a model that no loader feeds. Such a program would otherwise run to its end."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from multiprocessing.connection import Client

from simloader.capture.loaders import optimizer_steps
from simloader.capture.loaders.settings import rank_and_ranks
from simloader.capture.recorder import Recorder
from simloader.capture.requests import Hello, Stopped
from simloader.capture.trial import guard
from simloader.trace.loop_rows import NO_LOADER

# Seconds in each of which it worked. Setting up may run a model too, to size a batch or to check its precision.
_FED_SECONDS = 6  # where a line is seen to give it batches, or it trains
_FORWARD_SECONDS = 15
_OTHER_RANKS_S = 1.0  # to write down their last turns


class UnfedWatch:
    def __init__(self, recorder: Recorder, files: guard.Guard) -> None:
        self._recorder, self._files = recorder, files
        self._seconds: dict[bool, set[int]] = {False: set(), True: set()}
        self._fed_s = 0.0
        recorder.own_feed.on_call = self._worked

    def _worked(self, trains: bool) -> None:
        recorder, turns = self._recorder, self._recorder.profile.turns
        self._files.has_model = True
        if trains or (turns.has_feed and not optimizer_steps.has_optimizer):
            self._files.begin_training()
        self._files.settle()
        if self._fed_s != recorder.own_feed.fed_s:
            self._fed_s, self._seconds = recorder.own_feed.fed_s, {False: set(), True: set()}
        if turns.trains and not trains:
            return
        self._seconds[trains].add(int(time.monotonic()))
        # Rank 0 may load for all, and a dataset may run a model of its own.
        if len(self._seconds[trains]) > self._least_seconds(trains) and not (
            recorder.passes_only or rank_and_ranks()[0]
        ):
            self._stop()

    def _least_seconds(self, trains: bool) -> float:
        patience_s = self._recorder.config.hang_after_s
        if self._fed_s:
            return patience_s  # Many steps on one of a loader's batches are possible.
        if trains:
            return _FED_SECONDS
        if optimizer_steps.has_optimizer:
            return max(_FORWARD_SECONDS, patience_s)  # It evaluates before it trains.
        return _FED_SECONDS if self._recorder.profile.turns.has_feed else _FORWARD_SECONDS

    def _stop(self) -> None:
        """Nothing can be probed, so this process only waits to be ended."""
        try:
            self._files.begin_training()
            self._recorder.profile.stop()
            self._files.settle(is_urgent=True)
            time.sleep(_OTHER_RANKS_S * (rank_and_ranks()[1] > 1))
            with suppress(OSError, EOFError), Client(self._recorder.config.probe_address) as connection:  # type: ignore[arg-type]
                connection.send(Hello(os.getpid()))
                connection.send(Stopped(NO_LOADER, is_probed=False))
                connection.recv()
        finally:
            guard.die()
