"""Opening a training log, a table of waits or a profiler trace."""

import io
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

from simloader.advice.assessing.log import assess_log
from simloader.advice.assessing.log_analysis import LogAnalysis
from simloader.advice.assessing.log_fitting import fit_log
from simloader.api.observation import Observation
from simloader.api.run import Run
from simloader.errors import InputError
from simloader.files import as_typed, decode_text
from simloader.logs.fields import Fields
from simloader.logs.reading import read_log
from simloader.logs.source import is_event_file
from simloader.scenario.schema import Scenario
from simloader.scenario.settings import parse_settings
from simloader.trace.logged import trace_of
from simloader.views.screens.log import log_sections

_PROBED_BYTES = 2**24
_TABLES = "data|loader|trainer|machine"
_TOML_TABLE = re.compile(
    rf"""^\s*(?:\[\s*["']?(?:{_TABLES})["']?(?:\.[\w.-]+)?\s*\]\s*(?:#.*)?$|(?:{_TABLES})(?:\.[\w-]+\s*=|\s*=\s*\{{))""",
    re.MULTILINE,
)
_TOML_LINE = re.compile(r"""\s*(?:\[[a-z][\w.-]*\]\s*(?:#.*)?$|["']?[a-z][\w.-]*["']?\s*=[^=]*$)""")
_JSON_START = re.compile(rf'\s*\{{\s*"(?:version|name|description|origin|{_TABLES})"\s*:')
_JSON_TABLE = re.compile(rf'"(?:{_TABLES})"\s*:\s*\{{')
_TIMING = re.compile(r"data[ _]?time|data:? +\d|data_s:|data \(t\)|\"ph\"\s*:|traceevents|dataloader_next")


def run_of_log(analysis: LogAnalysis) -> Run:
    # The fit is a check on the answer, so it is not put off until someone asks for a scenario.
    fitted = _fitted(analysis)
    scenario = fitted if isinstance(fitted, Scenario) else None

    def fit() -> Scenario:
        if isinstance(fitted, InputError):
            raise fitted
        return fitted

    log, sections = analysis.timed_log, log_sections(analysis, scenario)
    observed = Observation(assess_log(analysis, scenario), log.name, sections, fit, log=analysis)
    return Run(trace_of(log), observed=observed)


def _fitted(analysis: LogAnalysis) -> Scenario | InputError:
    """The scenario, or why there is none."""
    try:
        scenario, assumptions = fit_log(analysis)
    except InputError as error:
        return error
    return scenario.edit(origin={"notes": tuple(each.sentence for each in assumptions)})


def open_log(
    source: str | os.PathLike[str] | IO[bytes],
    *,
    wait_field: str | None = None,
    time_field: str | None = None,
    **settings: Any,
) -> Run:
    """Read a path or a binary stream, once and in bounded memory. `settings` say how the logged run was set up."""
    checked, fields = parse_settings(settings), Fields.named(wait_field, time_field)
    if not isinstance(source, str | os.PathLike):
        name = getattr(source, "name", None)
        name = "standard input" if name in (0, "<stdin>") else Path(name).name if isinstance(name, str) else "the log"
        return run_of_log(LogAnalysis(read_log(source, name, fields), checked))
    path = Path(source).expanduser()
    try:
        file = _launches_in_order(event_files(path)) if path.is_dir() else path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}. Check the path.") from None
    with file:
        return run_of_log(LogAnalysis(read_log(file, os.fspath(source), fields), checked))


def event_files(folder: Path) -> list[Path]:
    """TensorBoard's files in a run's folder. Their names begin with the time of the launch."""
    return sorted(path for path in folder.glob("*tfevents*") if path.is_file())


def _launches_in_order(paths: list[Path]) -> IO[bytes]:
    """Event files that are put end to end are one event file."""
    joined = tempfile.TemporaryFile()  # noqa: SIM115
    for path in paths:
        with path.open("rb") as file:
            shutil.copyfileobj(file, joined)
    joined.seek(0)
    return joined


def is_log(path: str | os.PathLike[str]) -> bool:
    """Whether the beginning of a plain file reads as a log."""
    try:
        if not (file := Path(path).expanduser()).is_file():
            return False
        with file.open("rb") as stream:
            head = stream.read(_PROBED_BYTES)
        if looks_like_scenario(head[:65_536], file.name):
            return False
        read_log(io.BytesIO(head), file.name)
    except (InputError, OSError, ValueError):
        return False
    return True


def looks_like_scenario(head: bytes, name: str) -> bool:
    """Whether a file that begins with `head` (a few kB will do) was meant as a scenario, even if a faulty one."""
    if name.lower().endswith(".toml"):
        return True
    if is_event_file(head):
        return False
    text = as_typed(decode_text(head).lower())
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("#")]
    if not lines or _TIMING.search(
        "\n".join(line for line in lines if not re.match(r'\s*"?(?:name|description)', line))
    ):
        return False
    if text.lstrip().startswith("{"):
        is_json_lines = len(lines) > 1 and lines[1].startswith("{")
        return not is_json_lines and bool(_JSON_START.match(text) or _JSON_TABLE.search(text))
    # A log may print a configuration too, but seldom in its first line.
    return bool(
        _TOML_LINE.match(lines[0])
        and (_TOML_TABLE.search(text) or re.search(r"(?m)^\s*(?:version\s*=|\[[a-z]+\]\s*$)", text))
    )
