"""Why a sample costs what it does, as experiments and stacks have shown it: the evidence, the cure and its effect."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

from simloader.advice.cures import CheaperStage, Proposal, cure_for, place_of
from simloader.scenario.keys import Cause
from simloader.scenario.schema import Scenario, Stage
from simloader.scenario.stages import scale_stages, stage_costs, with_less_loading
from simloader.scenario.units import format_bytes, format_seconds, plural
from simloader.trace import rows
from simloader.trace.findings import Finding, Note
from simloader.trace.loop_rows import SLOW_VALIDATION

DATAFRAME_ROWS = "dataframe-rows"
# Of the findings that experiments give
CAUSE_CODES = (rows.REPEATED_WORK, rows.DISCARDED_WORK, DATAFRAME_ROWS, rows.CACHE_LOST, SLOW_VALIDATION)
_SAME_DATA = "The data stays the same."
_PANDAS = re.compile(r"^pandas\.")
_INDEXER = re.compile(r"^pandas\.(\w+\.)?(__getitem__|xs|query)$")
_SEARCH = re.compile(r"^pandas\.(\w+\.)?(__eq__|isin|query|_getitem_bool_array)$")
_LEAST_PANDAS_SHARE = 0.3
_SAMPLING_ERROR = 0.1  # of a sample's time
_MEMORY_SHARE = 0.5  # that a cache may take
_PARTIAL_READS = {
    "numpy": "np.load(..., mmap_mode='r') or np.memmap reads only what is sliced",
    "soundfile": "soundfile.read takes start= and frames=",
    "torchaudio": "torchaudio.load takes frame_offset= and num_frames=",
    "librosa": "librosa.load takes offset= and duration=",
    "scipy": "wavfile.read takes mmap=True",
    "torch": "torch.load takes mmap=True",
}


class Cure(NamedTuple):
    proposal: Proposal
    apply: Callable[[Scenario], Scenario]
    evidence: str = ""  # which is a finding by itself
    stages: tuple[Stage, ...] = ()  # that need no other cure


def _place(cause: Cause) -> str:
    return f"{PurePath(cause.file).name}:{cause.line}"


def _fetch_shares(scenario: Scenario) -> tuple[float, float]:
    """An experiment's shares are of fetching samples, which leaves collating them."""
    collating = [each for each in scenario.data.stages if each.kind == rows.COLLATE or each.name.startswith("collate,")]
    return 1 - sum(each.cpu_share for each in collating), 1 - sum(each.wait_share for each in collating)


def _saved_s(scenario: Scenario, cause: Cause) -> tuple[float, float]:
    data, (cpu_share, wait_share) = scenario.data, _fetch_shares(scenario)
    if cause.code == rows.REPEATED_WORK and cause.detail:
        cpu_share = wait_share = 1.0
    cpu_s = data.sample_cpu.mean + data.batch_cpu / scenario.loader.batch_size
    return cause.cpu_share * cpu_share * cpu_s, cause.wait_share * wait_share * data.sample_wait.mean


def _cure(scenario: Scenario, cause: Cause, proposal: Proposal, evidence: str = "") -> Cure:
    cpu_s, wait_s = _saved_s(scenario, cause)
    place = cause.file, cause.line
    stages = tuple(each for each in scenario.data.stages if place in ((each.file, each.line), *each.callers))
    return Cure(proposal, partial(with_less_loading, cpu_s=cpu_s, wait_s=wait_s), evidence, stages)


def _dataset_changes(scenario: Scenario) -> bool:
    """Then what is the same for all of one epoch may differ in the next."""
    return bool(scenario.origin and scenario.origin.epoch_change not in ("", rows.NO_CHANGE, rows.CHANGE_UNSEEN))


def _repeated_work(scenario: Scenario, cause: Cause) -> Iterator[Cure]:
    unit, size = cause.detail or rows.EACH_SAMPLE, scenario.loader.batch_size if cause.detail == rows.EACH_BATCH else 1
    # Only a stream's first samples can be tried, and they may all come from one file.
    is_stream = scenario.data.kind == "iterable" and not cause.detail
    why = f"was the same for all {cause.samples} that were tried" if is_stream else "does not depend on it"
    evidence = (
        f"Every {unit} redoes `{cause.subject}` ({_place(cause)}), which {why}. That takes "
        f"{format_seconds(size * sum(_saved_s(scenario, cause)))} a {unit}."
    )
    how = f"Open it once in each worker, at the first {unit}, and keep it open."
    if cause.form != "opened":
        how = f"Do it once in each worker, at the first {unit}, and keep the result."
    snippet = ""
    if is_stream:
        how += " Do it anew wherever its inputs change, as at the next file."
    elif _dataset_changes(scenario):
        how += " Do it anew whenever the loop changes the dataset."
    elif cause.form == "member" and not cause.subject.endswith("..."):
        heading = f"@functools.cached_property\ndef kept(self):  # use self.kept at {_place(cause)}"
        snippet = f"{heading}\n    return {cause.subject}"
    tried = f"{_SAME_DATA[:-1]}: simloader tried it, and got the same samples."
    trainer, cores = scenario.trainer, scenario.machine.cores
    if 2 * trainer.step_cpu.mean > trainer.step_s and cores and scenario.loader.num_workers >= cores:
        # A step's threads spin while one of them waits for a core, and that was measured as their work.
        tried += " It may gain more, since the step was timed on full cores."
    title = f"`{cause.subject}` once, at {_place(cause)}"
    yield _cure(scenario, cause, Proposal(f"{how} {tried}", cause.code, title=title, snippet=snippet), evidence)


def _discarded_work(scenario: Scenario, cause: Cause) -> Iterator[Cure]:
    size, used = format_bytes(cause.size_bytes), f"no more than about {cause.used_share:.0%}"
    made, how = f"makes {size} for a sample, and {used} of that reaches the batch", "Read only the part that is used"
    if cause.form == "frames":
        made = f"decodes {cause.number:,} frames or images for a sample, and {used} of them reach the batch"
        how = "Choose the ones to keep first, and decode only those. In a video, seek to each"
    elif cause.form == "lines":
        made = f"reads {cause.number:,} lines for a sample, and {used} of them reach the batch"
        how = "Note once where each line begins, and seek to it"
    elif cause.form == "unused":
        made = f"decodes {plural(cause.number, 'image')} ({size}) for a sample, and none reaches the batch"
        how = "Do not decode what is dropped"
        if cause.detail:
            how = f"Ask there without the field {cause.detail!r}; a Hugging Face dataset has select_columns for that"
    elif cause.detail in _PARTIAL_READS:
        how += f": {_PARTIAL_READS[cause.detail]}"
    evidence = f"Most of what is loaded is dropped: `{cause.subject}` ({_place(cause)}) {made}."
    proposal = CheaperStage(f"{how}. {_SAME_DATA}", cause.code, title=f"Load only what is used, at {_place(cause)}")
    yield _cure(scenario, cause, proposal, evidence)


def _retry_loop(scenario: Scenario, cause: Cause) -> Iterator[Cure]:
    how = "Mend what fails, so that the first attempt works."
    if cause.form == "replaced":
        how = "Mend the samples that fail, or leave them out. That changes the data: others take their place now."
    proposal = CheaperStage(how, cause.code, title=f"No failed attempts, at {_place(cause)}")
    yield _cure(scenario, cause, proposal)


def _fits(scenario: Scenario, size_bytes: float) -> bool:
    return size_bytes <= _MEMORY_SHARE * (scenario.machine.memory or size_bytes / _MEMORY_SHARE)


def loses_cache(scenario: Scenario) -> bool:
    data, loader = scenario.data, scenario.loader
    is_restarted = loader.num_workers > 0 and not loader.persistent_workers
    return data.cached_share > 0 and data.cache_scope == "process" and is_restarted


def _cache_cures(scenario: Scenario, cause: Cause | None) -> Iterator[Cure]:
    """Also where there are no workers, since that may be only for the cache's sake."""
    data, origin, loader = scenario.data, scenario.origin, scenario.loader
    if not data.cached_share or data.cache_scope != "process" or scenario.trainer.epochs == 1:
        return
    name = f"`{cause.subject}`" if cause else "the dataset's cache"
    size_bytes = cause.size_bytes * data.samples if cause else 0.0
    needs = f" A copy of it needs about {format_bytes(size_bytes)}." if size_bytes else ""
    stages = data.stages if data.cached_share > 1 / 2 else ()
    if _fits(scenario, size_bytes):
        how = (
            f"Keep {name} in a tensor that is made with share_memory_() before the workers start, or fill it before "
            f"they do.{needs} {_SAME_DATA}"
        )
        at = f", at {_place(cause)}" if cause and cause.file else ""
        proposal = Proposal(how, rows.CACHE_LOST, title=f"One cache for all workers{at}")
        yield Cure(proposal, lambda before: before.edit(data={"cache_scope": "shared"}), stages=stages)
    may_persist = not (_dataset_changes(scenario) or loader.persistent_workers)
    if may_persist and _fits(scenario, size_bytes * max(2, loader.num_workers)):
        how = (
            f"Set persistent_workers=True, if the loop never changes the dataset. Each worker fills a cache.{needs} "
            "The samples stay the same, and their order and random draws change."
        )
        at = f", at {PurePath(origin.built_at).name}" if origin and origin.built_at else ""
        proposal = Proposal(how, rows.CACHE_LOST, title=f"Workers that keep their cache{at}")
        yield Cure(proposal, lambda before: before.edit(loader={"persistent_workers": True}), stages=stages)


def _draft_jpeg(scenario: Scenario, cause: Cause) -> Iterator[Cure]:
    if not cause.number:
        return
    decoding = [each for each in scenario.data.stages if cure_for(each).code == cause.code]
    draft = f'image.draft("RGB", ({cause.number}, {cause.number}))'
    how, snippet = f"Call {draft} right after Image.open.", ""
    if cause.form == "folder":
        how = f"Give the ImageFolder a loader= that calls {draft}."
        snippet = (
            "def load_reduced(path):  # ImageFolder(..., loader=load_reduced)\n"
            "    with PIL.Image.open(path) as image:\n"
            f'        {draft}\n        return image.convert("RGB")'
        )
    how += (
        f" The files are {cause.detail}, and the samples {cause.number} pixels wide. That changes the training data: "
        "small crops lose detail."
    )
    title = f"Decoding JPEGs at reduced size{place_of(decoding[0], ', at ') if decoding else ''}"
    proposal = Proposal(how, cause.code, title=title, snippet=snippet)
    yield _cure(scenario, cause, proposal)._replace(stages=tuple(decoding[:1]))


def _cache_prefix(scenario: Scenario, cause: Cause) -> Iterator[Cure]:
    size_bytes = cause.size_bytes * scenario.data.samples
    if not _fits(scenario, size_bytes) or scenario.data.cached_share or _dataset_changes(scenario):
        return
    how, snippet = "Nothing in a sample is random, so load each once, before the workers start.", ""
    if cause.form == "sample":
        snippet = "dataset = [dataset[index] for index in range(len(dataset))]"
    elif cause.form == "site":
        how = f"Nothing in `{cause.subject}` ({_place(cause)}) is random, so work it out once for each sample."
    else:
        last = f"up to {cause.subject}" if cause.subject else "before the transforms"
        how = f"Nothing is random {last}, so work that out once for each sample."
    if cause.detail == "folder" and cause.form == "transforms":
        first = f"transforms.Compose(dataset.transform.transforms[:{cause.number}])(dataset.loader(path))"
        images = f"{{path: {first if cause.number else 'dataset.loader(path)'} for path, _ in dataset.samples}}"
        snippet = f"images = {images}\ndataset.loader = images.get  # of the ImageFolder"
        snippet += f"\ndel dataset.transform.transforms[:{cause.number}]" * bool(cause.number)
    elif cause.detail == "ultralytics":
        how, snippet = "Add cache=ram to the command, so that each image is decoded once.", ""
    elif cause.detail == "monai":
        how, snippet = f"{how} MONAI's CacheDataset does so.", ""
    how += f" It needs about {format_bytes(size_bytes)} of memory. {_SAME_DATA}"
    title = "A cache of what is the same in every epoch"
    proposal = CheaperStage(how, cause.code, title=title, snippet=snippet, later_epochs_only=True)
    yield _cure(scenario, cause, proposal)._replace(stages=())


def _dataframe_rows(scenario: Scenario) -> Iterator[Cure]:
    def share_in(stage: Stage, pattern: re.Pattern[str]) -> float:
        return sum(share for share, calls in stage.stacks if any(map(pattern.search, calls[:3])))

    def is_indexing(stage: Stage) -> bool:
        in_pandas = share_in(stage, _PANDAS)
        in_indexers = max(share_in(stage, _INDEXER), share_in(stage, _SEARCH))
        return 2 * in_pandas > share_in(stage, re.compile("")) and 5 * in_indexers > in_pandas > 0

    costs = stage_costs(scenario)
    found = [cost for cost in costs if is_indexing(cost.stage)]
    if not found or (time_s := sum(cost.total_s for cost in found)) < _LEAST_PANDAS_SHARE * sum(
        c.total_s for c in costs
    ):
        return
    places = place_of(found[0].stage) + f" and {plural(len(found) - 1, 'other line')}" * (len(found) > 1)
    stages = tuple(cost.stage for cost in found)
    verb, title = "indexes", "NumPy arrays in place of pandas rows"
    how = "Take the columns out once, with to_numpy(), and index those arrays."
    snippet = "self.columns = {name: frame[name].to_numpy() for name in frame}  # in __init__\n"
    use = "self.columns[name][index]  # in place of frame.iloc[index][name]"
    if 2 * share_in(stages[0], _SEARCH) > share_in(stages[0], _PANDAS):
        verb, title, how = "searches", "An index in place of a search", f"Note each key's rows once. {how}"
        snippet += "self.rows = frame.groupby(key).indices\n"
        use = "self.columns[name][self.rows.get(value, [])]  # in place of frame[frame[key] == value][name]"
    evidence = f"Each sample {verb} a pandas DataFrame ({places}), which takes {format_seconds(time_s)} a sample."
    proposal = CheaperStage(f"{how} {_SAME_DATA}", DATAFRAME_ROWS, title=f"{title}, at {places}", snippet=snippet + use)
    yield Cure(proposal, partial(scale_stages, factors={stage.name: 0.0 for stage in stages}), evidence, stages)


_BY_CODE = {
    rows.REPEATED_WORK: _repeated_work,
    rows.DISCARDED_WORK: _discarded_work,
    rows.RETRY_LOOP: _retry_loop,
    rows.DRAFT_JPEG: _draft_jpeg,
    rows.CACHE_PREFIX: _cache_prefix,
}


def cause_of(scenario: Scenario, code: str) -> Cause | None:
    return next((each for each in (scenario.origin.causes if scenario.origin else ()) if each.code == code), None)


def small_batches(scenario: Scenario) -> Iterator[Finding]:
    if cause := cause_of(scenario, rows.SMALL_BATCHES):
        size = scenario.loader.batch_size
        yield Note(
            f"Validation may take much of the run: each epoch also goes through `{cause.subject}` ({_place(cause)}), "
            f"in {plural(cause.number, 'batch')} of {plural(cause.samples, 'sample')}. Raise its batch size, or "
            f"validate less often: at training's {size:,} it would have {-(-cause.number * cause.samples // size):,}. "
            "What that gains is not known until it is timed.",
            code=SLOW_VALIDATION,
        )


def unexplained_s(scenario: Scenario) -> float:
    """The most of a sample's time that other stages can take. An experiment is surer than sampled stacks."""
    causes = scenario.origin.causes if scenario.origin else ()
    saved_s = max((sum(_saved_s(scenario, each)) for each in causes if each.code == rows.REPEATED_WORK), default=0.0)
    return (1 + _SAMPLING_ERROR) * sum(cost.total_s for cost in stage_costs(scenario)) - saved_s


def cures_of(scenario: Scenario) -> list[Cure]:
    cures = [*_cache_cures(scenario, cause_of(scenario, rows.CACHE_LOST)), *_dataframe_rows(scenario)]
    for cause in scenario.origin.causes if scenario.origin else ():
        if cause.code in _BY_CODE and not (cures and cause.code == rows.CACHE_PREFIX):
            cures += _BY_CODE[cause.code](scenario, cause)
    return cures
