"""The DataLoader's bookkeeping, free of time: who gets the next task, and what is handed out next."""

from collections.abc import Callable


class Dispatcher:
    """One epoch of a loader with workers, as torch 2.7 and newer run it.

    `tasks` is the sampler's length, or None for an iterable dataset, whose sampler never ends.
    `send(worker, task)` is called for each task that goes out.
    """

    def __init__(
        self, workers: int, prefetch: int, in_order: bool, tasks: int | None, send: Callable[[int, int], None]
    ) -> None:
        self._workers = workers
        self._window = workers * prefetch
        self._in_order = in_order
        self._tasks = tasks
        self._send = send
        self._active = [True] * workers
        self._active_count = workers
        self._held = [0] * workers
        self._turn = 0
        self._owner: dict[int, int] = {}
        self._early: set[int] = set()
        self._oldest = 0
        self.sent = 0
        self.sampler_ended = False

    def prime(self) -> None:
        for _ in range(self._window):
            self._dispatch()

    def _dispatch(self) -> None:
        if self.sent == self._tasks:
            self.sampler_ended = True
            return
        for _ in range(self._workers):
            worker = self._turn
            self._turn = (worker + 1) % self._workers
            if self._active[worker] and (self._in_order or self._held[worker] < self._window // self._active_count):
                self._owner[self.sent] = worker
                self._held[worker] += 1
                self._send(worker, self.sent)
                self.sent += 1
                return

    def awaited(self) -> int | None:
        """The oldest task that may still bring a batch, or None when the epoch is over."""
        while self._oldest < self.sent:
            worker = self._owner.get(self._oldest)
            if worker is not None and (self._active[worker] or self._oldest in self._early):
                return self._oldest
            self._owner.pop(self._oldest, None)
            self._oldest += 1
        return None

    def has_arrived(self, task: int) -> bool:
        return task in self._early

    def arrive(self, task: int) -> bool:
        """Take in a finished batch, and tell whether it may be handed out at once."""
        if self._in_order and task != self._oldest:
            self._early.add(task)
            return False
        return True

    def retire(self, worker: int) -> None:
        """A worker ran dry: its other tasks vanish, and one task goes out in their place."""
        self._active[worker] = False
        self._active_count -= 1
        self._dispatch()

    def hand_out(self, task: int) -> None:
        """Only handing a batch to the loop frees its slot; finishing it does not."""
        self._early.discard(task)
        self._held[self._owner.pop(task)] -= 1
        self._dispatch()
