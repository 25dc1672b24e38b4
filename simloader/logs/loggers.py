"""The loggers: what each one's data figure means, and how its lines are known. A new one is a row of FORMATS."""

from typing import NamedTuple

from simloader.logs.line_shapes import NUMBER
from simloader.trace.logged import Logger, Meaning


class Format(NamedTuple):
    """The patterns are for a line's shape: lower case, with each run of digits as one 0."""

    logger: Logger
    mark: str  # that only this logger's lines have
    # Each named group is a figure, such as `wait`, `time` or `counter`. Figures with usual names need no pattern.
    figures: tuple[str, ...] = ()
    unit_s: float = 1.0


# These are known by the form of their figures or of their file.
METER = Logger("pytorch/examples meters", Meaning.RUNNING)
TIMM = Logger("timm", Meaning.RUNNING, first_counter=0)
LIGHTNING = Logger("Lightning's simple profiler", Meaning.TOTAL)
PROFILER = Logger("torch.profiler trace", Meaning.SINGLE)
TENSORBOARD = Logger("TensorBoard event file", Meaning.SINGLE, counts_run=True, goes_by_name=True)
WANDB = Logger("W&B's CSV export", Meaning.SINGLE, counts_run=True, goes_by_name=True)
TABLE = Logger("table of waits", Meaning.SINGLE, goes_by_name=True)
HOME_MADE = Logger("a line for each step", Meaning.SINGLE, goes_by_name=True)
BAR_FIGURES = Logger("a progress bar's figures", Meaning.SINGLE, goes_by_name=True)
LIST = Logger("list of waits", Meaning.SINGLE)
STEP_LINES = Logger("lines that count steps", Meaning.SINGLE)
# These have a row below, and habits that the reader knows them for.
MMENGINE = Logger("mmengine", Meaning.RECENT, window=10, first_counter=1, counts_run=True)
DETECTRON2 = Logger(
    "detectron2", Meaning.RECENT, window=20, first_counter=0, covers_all_ranks=True, counts_run=True, is_clocked=True
)
OPEN_CLIP = Logger("open_clip", Meaning.SINCE_LAST_LINE, first_counter=1)
LEROBOT = Logger("LeRobot", Meaning.SINCE_LAST_LINE, first_counter=1, counts_run=True)
TQDM = Logger("a progress bar", Meaning.ELAPSED)
KERAS = Logger("Keras's progress bar", Meaning.ELAPSED)

_WAIT, _TIME = rf"(?P<wait>{NUMBER})", rf"(?P<time>{NUMBER})"
_METRIC_LOGGER_LINE = r"0/0\] eta: .*\btime: 0[.,]0 data: "
_PADDLE = (rf"(?:reader|data)_cost: {_WAIT}", rf"batch_cost: {_TIME}")
_OF = r"(?P<counter>0)/(?P<length>0)"
_ELAPSED = rf"(?:(?:(?P<hour>0):)?(?P<minute>0):)?(?P<second>{NUMBER})"
_STEPS = "(?:it|iters?|steps?|batch|batches|updates?)"  # and not bytes, files or examples
_RATE = rf"(?:(?P<rate>{NUMBER}) ?{_STEPS}/s|(?P<pace>{NUMBER})s/{_STEPS}|\?{_STEPS}/s)"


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
        _keys("dt_data", "dt_net", "(?:cur_)?iter"),
        (rf'"dt_data" ?: ?{_WAIT}', rf'"dt" ?: ?{_TIME}'),
    ),
    Format(
        # Its timers know no epochs, and start afresh once they have counted more than 200.
        Logger("BasicSR", Meaning.RUNNING, window=201, first_counter=1, counts_run=True),
        r"time \(data\): ",
        (rf"time \(data\): {_TIME} \({_WAIT}\)", r"iter: ?(?P<counter>0(?:,0)*)"),
    ),
    Format(
        Logger("PaddleClas", Meaning.RUNNING, warm_up=5), r"\[epoch 0(?:/0)?\]\[iter: 0/0\].*reader_cost: ", _PADDLE
    ),
    Format(
        Logger("Paddle", Meaning.SINCE_LAST_LINE, counts_run=True), r"reader_cost: |batch_cost: .*data_cost: ", _PADDLE
    ),
    Format(
        # Its `train_time` is an optimizer step's, which may be several batches.
        Logger("ESPnet", Meaning.SINCE_LAST_LINE, first_counter=1, is_clocked=True),
        r"0epoch:[a-z]+:0-0batch:",
        (rf"\biter_time={_WAIT}", r"(?P<epoch>0)epoch:[a-z]+:0-(?P<counter>0)batch"),
    ),
    Format(
        Logger("Megatron", Meaning.SINCE_LAST_LINE, first_counter=1, counts_run=True, spans_lines=True),
        r"elapsed time per iteration \(ms\)|batch[- ]generator[ .]*:",
        # Of a pair (min, max) over the ranks, the slowest holds up all.
        (
            rf"batch[- ]generator[ .]*: (?:\({NUMBER}, )?{_WAIT}",
            rf"per iteration \(ms\): {_TIME}",
            r"\biteration (?P<counter>0)/",
        ),
        unit_s=1e-3,
    ),
    Format(
        Logger("Coqui's Trainer", Meaning.RUNNING, spans_lines=True),
        r"step: 0/0 -- global_step|\| > (?:step|loader)_time: ",
        (
            rf"\bstep: {_OF}",
            rf"loader_time: {_WAIT}(?: \((?P<wait_mean>{NUMBER})\))?",
            rf"step_time: (?P<step>{NUMBER})(?: \((?P<step_mean>{NUMBER})\))?",
        ),
    ),
)

# A bar has only a clock. Its mark holds its figures.
BARS = (
    Format(TQDM, rf"{_OF} \[{_ELAPSED}<[0:?]+, ?{_RATE}"),
    Format(TQDM, rf"(?P<counter>0) ?{_STEPS} \[{_ELAPSED}, ?{_RATE}"),
    Format(TQDM, rf"{_OF} {_ELAPSED} • [-0:]+ {_RATE}"),  # Lightning's, drawn with Rich
    Format(TQDM, rf"[━─╸] {_OF} {_RATE} {_ELAPSED}"),  # ultralytics's own
    Format(
        # The time is what remains, and in a pass's last line what it took.
        KERAS,
        rf"{_OF} (?:\[[=>.]+\] -|[━─]+|-(?=.*s/step)) (?:eta: )?{_ELAPSED}"
        r"(?:s?(?: -)?(?: 0[mu]?s/epoch -)? (?P<mean>0)(?P<unit>[mu]?s)/step)?",
    ),
)

LOOKED_FOR = (
    f"the lines of pytorch/examples, timm, {', '.join(form.logger.name for form in FORMATS)} and {LIGHTNING.name}; "
    "a progress bar; lines with a step's number and a timestamp; a torch.profiler trace; a TensorBoard event file; "
    "three or more lines such as `step 3 datatime 0.47`; a list of waits; and a CSV or TSV with a column such as "
    "`wait` or `data_time`"
)
