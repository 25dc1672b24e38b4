"""Books a stack to the statement of the loop that it is in, and tells what that statement does."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from simloader.capture.loop_profile.dataflow import Flow, flow_to
from simloader.capture.loop_profile.stacks import STANDARD_LIBRARY, Site, Stack, call_at, names_of
from simloader.capture.system.failure_facts import is_users_file
from simloader.trace import loop_rows

# By the files that a statement runs through, or by what it calls. These only name its time.
_LABELS = (
    (
        loop_rows.SAVING,
        re.compile(r"torch/serialization\.py|torch/distributed/checkpoint/|safetensors/|numpy/lib/\w*npyio|/h5py/"),
        re.compile(r"(\b|_)(save|savez|dump|state_dict)(\b|_)"),
    ),
    (
        loop_rows.LOGGING,
        re.compile(r"/(logging|loggers|tensorboard|tensorboardX|wandb|mlflow|tqdm|rich|comet_ml|neptune)/"),
        re.compile(r"^print$|(\b|_)log(ger|ging)?[._]|^(wandb|writer)\.|\.log$"),
    ),
)
_EVALUATING = frozenset(("no_grad", "inference_mode", "eval"))
_MOST_LEVELS = 8  # of the functions around the model, whose source is read


class Booking(NamedTuple):
    kind: str
    statement: Site
    depth: int  # of the statement in its stack


class NamedFeed:
    """What --feed names: a function, or FILE:LINE."""

    def __init__(self, name: str) -> None:
        file, _, line = name.rpartition(":")
        self._file, self._line = (file.removeprefix("./"), int(line)) if file and line.isdecimal() else ("", 0)
        self._function = "" if self._file else name.removesuffix("()")

    def is_at(self, site: Site) -> bool:
        file, function, line = site
        if self._function:
            return f".{function}".endswith(f".{self._function}")
        return line == self._line and f"/{file}".endswith(f"/{self._file.lstrip('/')}")

    def place_among(self, sites: Iterable[Site]) -> Site | None:
        """Where it is too quick for any sample: the line, or a function of the loop that calls it."""
        for file, function, line in sites:
            if self._function and self._function.rpartition(".")[2] in names_of[file, function]:
                return file, function, line
            if self.is_at((file, function, self._line)) and call_at(file, self._line):
                return file, function, self._line
        return None


class Statements:
    """`paths` are the stacks by which the loop reaches the model, or a loader, in its usual turns."""

    def __init__(self, paths: Iterable[Stack], finds_feed: bool, sees_forward: bool, named: NamedFeed | None) -> None:
        stacks = sorted(paths)
        self._finds_feed, self._named = finds_feed, named
        self.is_feed_named = named is not None
        self._sites = {site for stack in stacks for site in stack.sites}
        self._functions = {site[:2] for site in self._sites}
        self._flows: dict[tuple[str, str], Flow] = {}
        self._innermost: set[tuple[str, str]] = set()  # the function with the innermost loop, and those it calls
        self._booked: dict[Stack, Booking] = {}
        worked = [stack.sites for stack in stacks if not stack.is_in_loader]
        lines: dict[tuple[str, str], set[int]] = {}
        for site in (site for sites in worked for site in sites):
            lines.setdefault(site[:2], set()).add(site[2])
        for sites in worked:
            is_repeated, innermost = False, set[tuple[str, str]]()
            for file, function, _ in sites[-_MOST_LEVELS:]:
                is_standard = file.startswith(STANDARD_LIBRARY) and "-packages" not in file
                if is_users_file(file) or (finds_feed and not is_standard):
                    flow = flow_to(file, frozenset(lines[file, function]), is_repeated, sees_forward)
                    self._flows[file, function] = flow
                    is_repeated |= flow.is_looping
                    innermost = {(file, function), *(() if flow.is_looping else innermost)}
            self._innermost |= innermost if is_repeated else set()

    @property
    def feed_by_source(self) -> Site | None:
        """For one that is too quick for any sample."""
        if self._named is not None:
            return self._named.place_among(sorted(self._sites))
        found = [(*function, each.first) for function, flow in self._flows.items() for each in flow.inputs]
        return next((site for site in found[::-1] if site[:2] in self._innermost), None)

    def is_usual(self, statement: Site) -> bool:
        return statement in self._sites

    def book(self, stack: Stack) -> Booking:
        if stack not in self._booked:
            sites, depth = stack.sites, 0
            while depth + 1 < len(sites) and sites[depth] in self._sites and sites[depth + 1][:2] in self._functions:
                depth += 1
            statement = sites[depth] if sites else ("", "", 0)
            self._booked[stack] = Booking(self._kind(stack, statement, sites[depth + 1 :]), statement, depth)
        return self._booked[stack]

    def _kind(self, stack: Stack, statement: Site, inner: tuple[Site, ...]) -> str:
        if (stack.is_in_loader and not self.is_feed_named) or (
            self._finds_feed and self._is_feed(stack, statement, inner)
        ):
            return loop_rows.DATA
        flow = self._flows.get(statement[:2])
        if statement in self._sites or (flow and any(each.has(statement[2]) for each in flow.between)):
            return loop_rows.STEP
        if stack.runs_model:
            return loop_rows.STEP
        calls = [call_at(file, line) for file, _, line in (statement, *inner) if is_users_file(file)]
        for kind, files, called in _LABELS:
            if any(files.search(site[0]) for site in inner) or any(map(called.search, calls)):
                return kind
        is_torchs = bool(inner) and "/torch/" in inner[0][0]
        is_frameworks = not any(is_users_file(site[0]) for site in (statement, *inner))
        # A bare sleep stands in for work, and nobody needs to be told of it.
        return (
            loop_rows.STEP
            if is_torchs or is_frameworks or (not inner and calls[0].endswith("sleep"))
            else loop_rows.OTHER
        )

    def _is_feed(self, stack: Stack, statement: Site, inner: tuple[Site, ...]) -> bool:
        if self._named is not None:
            is_named = self._named.is_at(statement) and not stack.runs_model
            return is_named or any(map(self._named.is_at, inner))
        if (flow := self._flows.get(statement[:2])) is None:
            return False
        if any(each.has(statement[2]) for each in flow.inputs):
            return True
        if not inner or stack.runs_model or "/torch/" in inner[0][0]:
            return False
        callee = inner[0][1].rpartition(".")[2]
        return callee not in ("__call__", "forward") and flow.is_input_call(statement[2], callee)


def evaluates(stack: Stack, booking: Booking) -> bool:
    """Of a statement that runs in few turns."""
    inner = stack.sites[booking.depth + 1 :]
    return stack.runs_model or any(is_users_file(each[0]) and _EVALUATING & {*names_of[each[:2]]} for each in inner)


def shown_place(stack: Stack, booking: Booking) -> tuple[str, str, int]:
    """What is called, and the user's line for it: the statement, or the nearest within or around a framework's."""
    sites, depth = stack.sites, booking.depth
    own = [site for site in (*sites[depth:], *sites[:depth][::-1]) if is_users_file(site[0])]
    file, _, line = own[0] if own else booking.statement
    is_around = (file, line) not in {(each[0], each[2]) for each in sites[depth:]}
    return call_at(*booking.statement[::2]) if is_around else call_at(file, line), file, line
