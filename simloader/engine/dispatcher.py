"""The DataLoader's bookkeeping, free of time: who gets the next task, and which is awaited."""

from collections.abc import Callable, Container, Iterator, Sequence


class Dispatcher:
    """One epoch of a loader with workers, as torch 2.7 and newer run it.

    `tasks` is the sampler's length, or None for an iterable dataset, whose sampler never ends.
    `send[worker](task)` is called for each task that goes out.
    """

    def __init__(self, send: Sequence[Callable[[int], None]], prefetch: int, in_order: bool, tasks: int | None) -> None:
        self._send = send
        self._workers = self._active_count = len(send)
        self._window = len(send) * prefetch
        self._in_order = in_order
        self._tasks = tasks
        self._active = [True] * len(send)
        self._held = [0] * len(send)
        self._turn = 0
        self._owner: list[int | None] = []  # by task, until it is handed out
        self._oldest = 0
        self.sampler_ended = False

    def priming(self) -> Iterator[None]:
        """Pauses before each task that the sampler has to draw."""
        for _ in range(self._window):
            if self.has_tasks:
                yield
            self._dispatch()

    @property
    def has_tasks(self) -> bool:
        return len(self._owner) != self._tasks

    def _dispatch(self) -> None:
        task = len(self._owner)
        if task == self._tasks:
            self.sampler_ended = True
            return
        worker = self._turn
        while not self._active[worker] or not (
            self._in_order or self._held[worker] < self._window // self._active_count
        ):
            worker = (worker + 1) % self._workers
            if worker == self._turn:
                return
        self._turn = (worker + 1) % self._workers
        self._owner.append(worker)
        self._held[worker] += 1
        self._send[worker](task)

    def awaited(self, arrived: Container[int]) -> int | None:
        """The oldest task that may still bring a batch, or None when the epoch is over."""
        task, owner = self._oldest, self._owner
        while task < len(owner):
            worker = owner[task]
            if worker is not None and (self._active[worker] or task in arrived):
                self._oldest = task
                return task
            task += 1
        return None

    def retire(self, worker: int) -> None:
        """A worker ran dry: its other tasks vanish, and one task goes out in their place."""
        self._active[worker] = False
        self._active_count -= 1
        self._dispatch()

    def hand_out(self, task: int, worker: int) -> None:
        """Only handing a batch to the loop frees its slot; finishing it does not."""
        self._owner[task] = None
        if task == self._oldest:
            self._oldest += 1
        self._held[worker] -= 1
        self._dispatch()
