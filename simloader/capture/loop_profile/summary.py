"""A timesheet as rows: the loop's statements, its feeds and its pauses."""

from __future__ import annotations

import linecache
from collections import Counter, defaultdict
from collections.abc import Iterator

from simloader.capture.loop_profile.stacks import Site, Stack, call_at, is_at_queue
from simloader.capture.loop_profile.statements import Statements, evaluates, shown_place
from simloader.capture.loop_profile.timesheet import Entry, Tally, stage_times
from simloader.capture.system.failure_facts import is_users_file
from simloader.trace import loop_rows
from simloader.trace.feed_libraries import libraries_among
from simloader.trace.loop_rows import DATA, GARBAGE, NO_LOADER, OTHER, STEP, FeedTime, LoopLine, PauseRow

_LEAST_LINE = 0.002  # of the time. Lines with less are told together.
_RARE = 0.2  # of a statement's time, in usual turns
_LEAST_PAUSE = 0.2  # of a long turn
Place = tuple[str, str, str, int]  # a kind, a call, a file and a line


def usual_model_stacks(totals: dict[Entry, Tally]) -> set[Stack]:
    """A sample at the edge of a long turn may be booked to its neighbour, which makes no evaluation usual."""
    leads_s: dict[Stack, float] = defaultdict(float)
    for entry, tally in totals.items():
        if entry.stack.runs_model:
            leads_s[entry.stack] += tally.time_s * {loop_rows.USUAL: 1.0, loop_rows.LONG: -_RARE}.get(entry.phase, 0.0)
    return {stack for stack, lead_s in leads_s.items() if lead_s > 0}


class Summary:
    def __init__(self, totals: dict[Entry, Tally], statements: Statements, queued_loaders: set[int]) -> None:
        """The loop takes the batches of `queued_loaders` from a prefetch thread."""
        self._totals, self._statements, self._queued_loaders = totals, statements, queued_loaders
        self._places: dict[Entry, Place] = {}
        usual_s, all_s, evaluating, at_queue_s = Counter[Site](), Counter[Site](), set[Site](), Counter[Site]()
        for entry, tally in totals.items():
            if entry.phase != loop_rows.START_UP:
                booking = statements.book(entry.stack)
                all_s[booking.statement] += tally.time_s * (entry.phase != loop_rows.FIRST)  # type: ignore[assignment]
                usual_s[booking.statement] += tally.time_s * (entry.phase == loop_rows.USUAL)  # type: ignore[assignment]
                if evaluates(entry.stack, booking):
                    evaluating.add(booking.statement)
                if booking.kind == DATA and not entry.stack.is_in_loader and is_at_queue(entry.stack):
                    at_queue_s[booking.statement] += tally.time_s  # type: ignore[assignment]
        rare = {each for each in all_s if usual_s[each] < _RARE * all_s[each] and not statements.is_usual(each)}
        self._rare, self._validating = rare, rare & evaluating
        self._has_usual_turns = any(usual_s.values())
        # Beside a queue, what else prepares the batch stays in the loop, however many producers there are.
        self._queues = {each for each, time_s in at_queue_s.items() if 2 * time_s > all_s[each]}

    def place_of(self, entry: Entry) -> Place:
        if entry not in self._places:
            self._places[entry] = self._place_of(entry)
        return self._places[entry]

    def _place_of(self, entry: Entry) -> Place:
        stack = entry.stack
        booking = self._statements.book(stack)
        kind = booking.kind
        if entry.is_garbage:
            file, _, line = next((site for site in reversed(stack.sites) if is_users_file(site[0])), ("", "", 0))
            # A library's callback for collections may be on top of the call.
            is_asked_for = any("collect(" in linecache.getline(*site[::2]) for site in stack.sites[-2:])
            return (GARBAGE, "gc.collect", file, line) if is_asked_for else (GARBAGE, "", "", 0)
        if booking.statement in self._rare and kind in (STEP, OTHER) and self._has_usual_turns:
            # What only the first turns run is the step's own warming up.
            is_warming = entry.phase == loop_rows.FIRST
            kind = kind if is_warming else loop_rows.VALIDATION if booking.statement in self._validating else OTHER
        elif kind == DATA and self._queues and booking.statement not in self._queues and not stack.is_in_loader:
            kind = OTHER
        elif entry.loader in self._queued_loaders and kind in (STEP, OTHER) and is_at_queue(stack):
            kind = DATA
        call, file, line = shown_place(stack, booking)
        return kind, "" if kind == STEP else call, file, line

    def is_own_feed(self, entry: Entry) -> bool:
        return self.place_of(entry)[0] == DATA and (self._statements.is_feed_named or not entry.stack.is_in_loader)

    def lines(self) -> tuple[LoopLine, ...]:
        tallies: dict[tuple[Place, str, int], Tally] = defaultdict(Tally)
        for entry, tally in self._totals.items():
            tallies[self.place_of(entry), entry.phase, entry.loader].add(tally)
        least_s = _LEAST_LINE * sum(tally.time_s for tally in tallies.values())
        kept: dict[tuple[Place, str, int], Tally] = defaultdict(Tally)
        for (place, phase, loader), tally in tallies.items():
            kept[place if tally.time_s >= least_s else (place[0], "", "", 0), phase, loader].add(tally)
        return tuple(
            LoopLine(*place, phase, loader, round(tally.time_s, 6), round(tally.gil_s, 6))
            for (place, phase, loader), tally in kept.items()
        )

    def feeds(self, has_own: bool) -> tuple[FeedTime, ...]:
        by_loader: dict[int, list[Entry]] = defaultdict(list)
        for entry in self._totals:
            if entry.phase in (loop_rows.START_UP, loop_rows.LAST) or self.place_of(entry)[0] != DATA:
                continue
            if has_own and self.is_own_feed(entry):
                by_loader[NO_LOADER].append(entry)
            elif entry.loader != NO_LOADER:
                by_loader[entry.loader].append(entry)
        feeds = [self._feed(loader, entries) for loader, entries in by_loader.items()]
        if has_own and NO_LOADER not in by_loader and (site := self._statements.feed_by_source):
            feeds.append(FeedTime(NO_LOADER, call_at(site[0], site[2]), site[0], site[2], 0.0, 0.0, 0.0, (), ()))
        return tuple(feeds)

    def _feed(self, loader: int, entries: list[Entry]) -> FeedTime:
        places_s, total, own = Counter[Place](), Tally(), []
        for entry in entries:
            places_s[self.place_of(entry)] += self._totals[entry].time_s  # type: ignore[assignment]
            total.add(self._totals[entry])
            depth = self._statements.book(entry.stack).depth
            own.append((entry.stack.sites[depth + 1 :] or entry.stack.sites[depth:], self._totals[entry]))
        _, call, file, line = max(places_s, key=places_s.__getitem__)
        callees = Counter(sites[0][1].rpartition(".")[2] for sites, _ in own if sites and sites[0][::2] != (file, line))
        # Of model(get_batch()) the inner call is the feed.
        call = next((name for name, _ in callees.most_common(1) if name.isidentifier() and name[:2] != "__"), call)
        return FeedTime(
            loader,
            call,
            file,
            line,
            time_s=total.time_s,
            queue_s=sum(self._totals[entry].time_s for entry in entries if is_at_queue(entry.stack)),
            gil_s=total.gil_s,
            libraries=libraries_among({site[0] for entry in entries for site in entry.stack.sites}),
            stages=stage_times(own),
        )

    def feed_cpu_s(self) -> float:
        looping = (entry for entry in self._totals if entry.phase != loop_rows.START_UP)
        return sum(self._totals[entry].cpu_s for entry in looping if self.place_of(entry)[0] == DATA)

    def pauses(self, turn: dict[Entry, Tally]) -> Iterator[PauseRow]:
        by_place: dict[Place, list[Tally]] = defaultdict(list)
        for entry, tally in turn.items():
            by_place[self.place_of(entry)].append(tally)
        least_s = _LEAST_PAUSE * sum(tally.time_s for tally in turn.values())
        for (kind, _, file, line), tallies in by_place.items():
            if kind not in (DATA, STEP) and sum(tally.time_s for tally in tallies) >= least_s:
                start_s, end_s = min(each.first_s for each in tallies), max(each.last_s for each in tallies)
                yield PauseRow(start_s, end_s, kind, file, line)
