"""A stopped program goes on training, on the batches of the probe's passes.

Its own epoch never ends meanwhile, so only a loop that counts its steps gets to validate, save or upload.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, takewhile
from typing import Any

import torch

from simloader.capture.config import PASS_MARK
from simloader.capture.live import switch
from simloader.capture.loaders.overrides import replace_settings
from simloader.capture.loaders.settings import rank_and_ranks
from simloader.capture.meter.process_log import kind_of
from simloader.capture.passes.pass_loop import endless_batches
from simloader.capture.passes.pipeline import pipeline_of
from simloader.capture.passes.probe_server import ProbeServer
from simloader.capture.requests import RunPass
from simloader.capture.trial import guard


class Resumed(switch.Director):
    def __init__(
        self, server: ProbeServer, request: RunPass, loaders: dict[int, Any], probed: int, may_go_on: Callable[[], bool]
    ) -> None:
        """`loaders` are all that feed the steps, by their numbers."""
        self._server, self._loaders, self._probed, self._may_go_on = server, loaders, probed, may_go_on
        self._kinds = {kind_of(loader): number for number, loader in loaders.items()}
        self._pipelines = {number: pipeline_of(loader) for number, loader in loaders.items() if number != probed}
        self._batches: dict[int, Iterator[Any]] = {probed: self._supply(request)}
        self._has_gradients = torch.is_grad_enabled()
        for loader in loaders.values():
            vars(loader)["_iterator"] = None  # Its persistent workers have been stopped.
        self._start_others(request)

    def _start_others(self, request: RunPass) -> None:
        for number, pipeline in self._pipelines.items():
            self._batches[number] = endless_batches(pipeline, pipeline.settings | dict(request.others).get(number, {}))

    def _supply(self, first: RunPass) -> Iterator[Any]:
        request: RunPass | None = first
        while request is not None:
            yield from self._pass(request)
            if (request := self._server.serve()) is not None:
                self._start_others(request)
        guard.die()

    def _pass(self, request: RunPass) -> Iterator[Any]:
        if torch.cuda.is_initialized():
            gc.collect()  # A new worker that freed the last steps' tensors would abort.
        owed = (request.most_batches or 0) * request.epochs

        def count_off(batch: Any) -> Any:
            nonlocal owed
            owed -= 1
            return batch

        yield from map(count_off, self._server.lend_batches(request, self._may_go_on))
        if owed > 0 and rank_and_ranks()[1] > 1:
            # This rank's data ran out. Another's may not have, and that rank needs this one for each of its steps.
            more = endless_batches(pipeline_of(self._loaders[self._probed]), request.settings)
            yield from islice(takewhile(lambda _: self._may_go_on(), more), owed)

    def _next(self, number: int, *_: Any) -> Any:
        return next(self._batches[number])

    def attach(self, iterator: Any, number: int) -> None:
        iterator.__dict__[switch.SOURCE] = partial(self._next, number)

    def _number_of(self, loader: Any) -> int | None:
        """A loop that counts its own batches begins new epochs, perhaps with a loader that is built anew."""
        if PASS_MARK in vars(loader) or torch.is_grad_enabled() != self._has_gradients:
            return None  # The program may evaluate on its training loader.
        own = next((number for number, each in self._loaders.items() if each is loader), None)
        return self._kinds.get(kind_of(loader)) if own is None else own

    def iterating(self, loader: Any) -> None:
        if self._number_of(loader) is not None:
            with suppress(Exception):  # It only wraps the loader that iterates.
                vars(loader)["_iterator"] = None
                replace_settings(loader, {"num_workers": 0})

    def started(self, iterator: Any, loader: Any, began_s: float) -> None:
        if (number := self._number_of(loader)) is not None:
            self.attach(iterator, number)
