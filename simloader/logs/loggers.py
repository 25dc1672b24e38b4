"""The loggers: what each one's data figure means, and how its lines are known. A new one is a row of FORMATS."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from simloader.logs.line_shapes import NUMBER
from simloader.trace.logged import Logger, Meaning


class Format(NamedTuple):
    """The patterns are for a line's shape: lower case, with each run of digits as one 0."""

    logger: Logger
    mark: str  # that only this logger's lines have
    # Where `wait`, `time`, `counter` and `epoch` stand, as the group `value`. Figures with usual names need no pattern.
    figures: Mapping[str, str] = MappingProxyType({})
    unit_s: float = 1.0


# These are known by the form of their figures or of their file.
METER = Logger("pytorch/examples meters", Meaning.RUNNING)
TIMM = Logger("timm", Meaning.RUNNING, first_counter=0)
LIGHTNING = Logger("Lightning's simple profiler", Meaning.TOTAL)
PROFILER = Logger("torch.profiler trace", Meaning.SINGLE, first_counter=1)
TENSORBOARD = Logger("TensorBoard event file", Meaning.SINGLE, counts_run=True)
WANDB = Logger("W&B's CSV export", Meaning.SINGLE, counts_run=True)
TABLE = Logger("table of waits", Meaning.SINGLE)
HOME_MADE = Logger("a line for each step", Meaning.SINGLE)
PROGRESS_BAR = Logger("a progress bar's figures", Meaning.SINGLE)
LIST = Logger("list of waits", Meaning.SINGLE)
# These have a row below, and habits that the reader knows them for.
MMENGINE = Logger("mmengine", Meaning.RECENT, window=10, first_counter=1, counts_run=True)
DETECTRON2 = Logger(
    "detectron2", Meaning.RECENT, window=20, first_counter=0, covers_all_ranks=True, counts_run=True, is_clocked=True
)
OPEN_CLIP = Logger("open_clip", Meaning.SINCE_LAST_LINE, first_counter=1)
LEROBOT = Logger("LeRobot", Meaning.SINCE_LAST_LINE, first_counter=1, counts_run=True)

_VALUE = rf"(?P<value>{NUMBER})"
_METRIC_LOGGER_LINE = r"0/0\] eta: .*\btime: 0[.,]0 data: "


def _keys(*names: str) -> str:
    """A JSON record with all of these keys, in any order."""
    return "^" + "".join(f'(?=.*"(?:{name})" ?:)' for name in names)


# The first that fits names the logger.
FORMATS = (
    Format(OPEN_CLIP, r"data \(t\):"),
    Format(LEROBOT, r"updt_s:"),
    Format(
        Logger("DINOv2", Meaning.RECENT, window=20, first_counter=0, counts_run=True, window_restarts=True),
        _keys("iteration", "iter_time", "data_time", "last_layer_lr|current_batch_size|dino_[a-z_]+")
        + rf"|\bdinov0 .*{_METRIC_LOGGER_LINE}",
    ),
    Format(
        Logger("detectron2's metrics.json", Meaning.MEDIAN, window=20, first_counter=0, counts_run=True),
        _keys("iteration", "eta_seconds|rank_data_time"),
    ),
    Format(
        MMENGINE,
        r"(?:epoch|iter)\((?:train|val|test)\)|" + _keys("step", "iter|base_lr|memory", "lr", "time", "data_time"),
    ),
    Format(
        Logger("mmcv", Meaning.SINCE_LAST_LINE, first_counter=1, sleep_s=2.0, counts_run=True),
        _keys("mode", "iter", "time", "data_time") + r"|(?:epoch \[0\]|iter )\[0/0\].*\btime: 0[.,]0, data_time:",
    ),
    Format(Logger("YOLOX", Meaning.SINCE_LAST_LINE, first_counter=1), r"iter: 0/0,.*iter_time: 0[.,]0s, data_time:"),
    Format(DETECTRON2, r"(?:d0\.utils\.events|\beta: ).*\biter: 0 .*\bdata_time:|\biter: 0 total_loss:.*\bdata_time:"),
    Format(
        Logger("MetricLogger", Meaning.RECENT, window=20, first_counter=0, window_restarts=True), _METRIC_LOGGER_LINE
    ),
    Format(
        Logger("PySlowFast", Meaning.SINGLE, first_counter=1),
        _keys("dt_data", "dt_net"),
        {"wait": rf'"dt_data" ?: ?{_VALUE}', "time": rf'"dt" ?: ?{_VALUE}'},
    ),
    Format(
        Logger("BasicSR", Meaning.SINGLE, first_counter=1, counts_run=True),
        r"time \(data\): ",
        {"wait": rf"time \(data\): {NUMBER} \({_VALUE}\)", "time": rf"time \(data\): {_VALUE}"},
    ),
    Format(
        Logger("Paddle", Meaning.SINCE_LAST_LINE, counts_run=True),
        r"reader_cost: |batch_cost: .*data_cost: ",
        {"wait": rf"(?:reader|data)_cost: {_VALUE}", "time": rf"batch_cost: {_VALUE}"},
    ),
    Format(
        # Its `train_time` is an optimizer step's, which may be several batches.
        Logger("ESPnet", Meaning.SINCE_LAST_LINE, first_counter=1, is_clocked=True),
        r"0epoch:[a-z]+:0-0batch:",
        {"wait": rf"\biter_time={_VALUE}", "counter": r":0-(?P<value>0)batch", "epoch": r"(?P<value>0)epoch:"},
    ),
    Format(
        Logger("Megatron", Meaning.SINCE_LAST_LINE, first_counter=1, counts_run=True, wait_follows=True),
        r"elapsed time per iteration \(ms\)|batch[- ]generator[ .]*:",
        {
            # Of a pair (min, max) over the ranks, the slowest holds up all.
            "wait": rf"batch[- ]generator[ .]*: (?:\({NUMBER}, )?{_VALUE}",
            "time": rf"per iteration \(ms\): {_VALUE}",
            "counter": r"\biteration (?P<value>0)/",
        },
        unit_s=1e-3,
    ),
)

LOOKED_FOR = (
    f"the lines of pytorch/examples, timm, {', '.join(form.logger.name for form in FORMATS)} and {LIGHTNING.name}; "
    "a torch.profiler trace; a TensorBoard event file; three or more lines such as `step 3 datatime 0.47`; a list of "
    "waits; and a CSV or TSV with a column such as `wait` or `data_time`"
)
