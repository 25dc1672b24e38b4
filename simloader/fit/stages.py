"""A pipeline's stages, from its sampled stacks: their names, their lines and their shares."""

import re
from collections import Counter, defaultdict
from statistics import median

import numpy as np

from simloader.fit import thresholds
from simloader.fit.sample_cache import SampleCache
from simloader.scenario.checking import check
from simloader.scenario.keys import Cause
from simloader.scenario.schema import Stage
from simloader.scenario.stages import NOT_PLACED
from simloader.trace import rows
from simloader.trace.recording import RecordedRank
from simloader.trace.rows import CalibrationRow, FetchRow, StackRow
from simloader.trace.stage_times import Sampled, garbage_share, sampled_in, steady_fetches, times_by_stage_s

_LONGEST_NAME = 100
_MOST_CALLERS = 6
_LEAST_SAMPLED = 0.25  # of loading. With less, the sampler has failed, and what it saw cannot stand for the rest.
Site = tuple[str, int]


def _sites(stacks: dict[str, StackRow]) -> dict[str, Site]:
    """Where each transform is built. Of several lines that build its class, those nearest to its neighbours' count.

    Where that does not settle it, the stage keeps the line of its class: a wrong line would be worse.
    """
    by_class: dict[str, list[str]] = defaultdict(list)
    for key in sorted(key for key, stack in stacks.items() if stack.sites and stack.kind == rows.TRANSFORM):
        by_class[stacks[key].name].append(key)
    found: dict[str, Site] = {}
    for keys in by_class.values():
        if len(sites := stacks[keys[0]].sites) in (1, len(keys)):
            found |= {key: sites[place % len(sites)] for place, key in enumerate(keys)}
    anchors = list(found.values())

    def distance(site: Site) -> float:
        return min((abs(site[1] - line) for file, line in anchors if file == site[0]), default=np.inf)

    for keys in (keys for keys in by_class.values() if keys[0] not in found):
        ranked = sorted(stacks[keys[0]].sites, key=distance)
        chosen, others = ranked[: len(keys)], ranked[len(keys) :]
        if others and 2 * distance(chosen[-1]) < distance(others[0]) and distance(chosen[-1]) < thresholds.NEAR_LINES:
            found |= dict(zip(keys, sorted(chosen), strict=True))
    return found


def _dataset_site(sites: tuple[Site, ...], built_at: str) -> Site | None:
    """The line that builds a library's dataset. Where several do, or none, the loader's leads to it for sure."""
    file, _, line = built_at.rpartition(":")
    return sites[0] if len(sites) == 1 else (file, int(line)) if line.isdecimal() else None


def stage_names(stacks: dict[str, StackRow]) -> dict[str, str]:
    """Unique, and free of what parts the values of a flag."""
    plain = {key: re.sub(r"[;=]", " ", stacks[key].name)[:_LONGEST_NAME] or NOT_PLACED for key in stacks}
    counts, seen, names = Counter(plain.values()), Counter[str](), {}
    for key in sorted(stacks, key=lambda key: (stacks[key].line, key)):
        seen[plain[key]] += 1
        names[key] = plain[key] if counts[plain[key]] == 1 else f"{plain[key]} #{seen[plain[key]]}"
    return names


def _spread_shares(rank: RecordedRank, fetches: list[FetchRow], keys: list[str]) -> dict[str, float]:
    """Each stage's part in how a batch's time varies. Empty where batches differ too little to tell."""
    size = median(fetch.samples for fetch in fetches)
    timed = [times_by_stage_s(rank, fetch) for fetch in fetches if fetch.samples == size]
    if len(timed) < thresholds.LEAST_RECEIPTS:
        return {}
    times_s = np.array([[each.get(key, 0.0) for key in keys] for each in timed])
    totals_s = times_s.sum(axis=1)
    if totals_s.std() <= max(thresholds.UNEVEN_BATCHES * totals_s.mean(), thresholds.LEAST_SAMPLED_SPREAD_S):
        return {}
    parts = np.maximum(0.0, (totals_s - totals_s.mean()) @ times_s)
    return dict(zip(keys, (parts / parts.sum()).round(4).tolist(), strict=True))


def _heaviest_stacks(samples: list[Sampled]) -> tuple[tuple[float, tuple[str, ...]], ...]:
    times_s: dict[tuple[str, ...], float] = defaultdict(float)
    for stack, cpu_s, wait_s in samples:
        times_s[stack.calls] += cpu_s + wait_s
    ranked, total_s = sorted(times_s.items(), key=lambda item: -item[1]), sum(times_s.values())
    return tuple(
        (int(time_s / total_s * 1000) / 1000, calls) for calls, time_s in ranked[: thresholds.MOST_STACKS] if calls
    )


def fit_stages(rank: RecordedRank, cache: SampleCache | None = None, built_at: str = "") -> tuple[Stage, ...]:
    stages = tuple(stages_by_key(rank, built_at).values())
    if cache is None or not all(cache.hit_share(fetch) == 1 for fetch in rank.fetches):
        return stages
    # All that was sampled is what the cache leaves.
    left = 1 - cache.share
    return tuple(each.but(cpu_share=each.cpu_share * left, wait_share=each.wait_share * left) for each in stages)


def fit_causes(facts: CalibrationRow) -> tuple[Cause, ...]:
    """Those that bear on a sample's cost. The others are findings."""
    kept = (each for each in facts.causes if each.code not in (rows.REPEATED_EPOCHS, rows.SAME_RANDOM_STREAM))
    return tuple(check(Cause, each._asdict()) for each in kept)


def _costliest(samples: list[Sampled]) -> StackRow:
    """A statement is named for its slowest expression."""
    times_s: dict[str, float] = defaultdict(float)
    for stack, cpu_s, wait_s in samples:
        times_s[stack.name] += cpu_s + wait_s
    return max((each.stack for each in samples), key=lambda stack: times_s[stack.name])


def stages_by_key(rank: RecordedRank, built_at: str = "") -> dict[str, Stage]:
    """The dearest first. A key is the `stage` of its stacks. `built_at` is the line of the user's loader."""
    if not rank.stacks and garbage_share(rank) < thresholds.NOTABLE_GARBAGE:
        return {}
    fetches, by_stage = steady_fetches(rank), defaultdict(list)
    for each in (each for fetch in fetches for each in sampled_in(rank, fetch) if each.cpu_s + each.wait_s > 0):
        by_stage[each.stack.stage].append(each)
    times_s = {key: np.sum([each[1:] for each in samples], axis=0) for key, samples in by_stage.items()}
    if not times_s:
        return {}
    totals_s = np.sum(list(times_s.values()), axis=0)
    loading_s = np.sum([(fetch.cpu_s, fetch.wait_s) for fetch in fetches], axis=0)
    if totals_s.sum() < _LEAST_SAMPLED * loading_s.sum():
        totals_s = np.maximum(totals_s, loading_s)
    least_s = thresholds.LEAST_STAGE_SHARE * totals_s.sum()
    # What is left out here is the scenario's remainder, which is shown as not placed.
    keys = sorted((key for key in times_s if times_s[key].sum() >= least_s), key=lambda key: -times_s[key].sum())
    stacks = {key: _costliest(samples) for key, samples in by_stage.items()}
    sites, names = _sites(stacks), stage_names({key: stacks[key] for key in keys})
    spreads = _spread_shares(rank, fetches, keys) if rank.stacks else {}
    stages = {}
    for key in (key for key in keys if stacks[key].kind != rows.UNPLACED):
        file, line = sites.get(key, (stacks[key].file, stacks[key].line))
        if stacks[key].kind == rows.LIBRARY and not stacks[key].callers:
            file, line = _dataset_site(stacks[key].sites, built_at or rank.row.built_at) or (file, line)
        cpu_share, wait_share = (times_s[key] / np.maximum(totals_s, 1e-12)).round(5).tolist()
        stages[key] = Stage(
            name=names[key],
            kind=stacks[key].kind,
            file=file,
            line=line,
            cpu_share=cpu_share,
            wait_share=wait_share,
            spread_share=spreads.get(key),
            stacks=_heaviest_stacks(by_stage[key]),
            callers=stacks[key].callers[-_MOST_CALLERS:],
        )
    return stages or {"": Stage(name=NOT_PLACED, kind=rows.UNPLACED)}


def sampler_fields(rank: RecordedRank) -> dict[str, float]:
    """A quick sampler's time is within the price of receiving a batch."""
    seen = [each.sampler for each in (rank, *rank.passes_for(rows.LOAD)) if each.sampler and each.sampler.calls > 0]
    # A pass that reads an earlier one's samples again does not run the sampler.
    longest_s = max((each.wall_s / each.calls for each in seen), default=0.0)
    seen = [each for each in seen if each.wall_s / each.calls > longest_s / thresholds.REPEATED_PASS_FACTOR]
    calls, wall_s, clocked_s, cpu_s = np.sum(seen, axis=0).tolist() if seen else (1, 0.0, 0.0, 0.0)
    if rank.row.is_iterable or clocked_s < wall_s / 2 or wall_s / calls < thresholds.LEAST_SAMPLER_S:
        return {}
    sample_s, busy_share = wall_s / calls / rank.loader.batch_size, min(1.0, max(0.0, cpu_s / clocked_s))
    return {"sampler_cpu": sample_s * busy_share, "sampler_time": sample_s * (1 - busy_share)}
