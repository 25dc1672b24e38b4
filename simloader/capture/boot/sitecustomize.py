"""Python runs this as it starts, when simloader has put its folder on PYTHONPATH.

It waits for the program to import torch's DataLoader, and only then loads the recorder. The program's interpreter need
not have simloader installed, and may be too old for it, so this file keeps to the syntax of Python 3.5.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.normpath(_HERE + "/../..")
_OLDEST_PYTHON, _OLDEST_TORCH = (3, 9), 2
_IS_PYTHON_TOO_OLD = sys.version_info < _OLDEST_PYTHON
_GUARDED_CALL = "/proc/simloader-is-inside"  # as in probe/tracer.py


def _load(module: str) -> "Any":
    """Import a part of the recorder without putting its neighbours in site-packages on the path."""
    import importlib.util

    if "simloader" not in sys.modules:
        spec = importlib.util.spec_from_file_location("simloader", _PACKAGE + "/__init__.py")
        assert spec is not None and spec.loader is not None
        sys.modules["simloader"] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
    return importlib.import_module("simloader.capture." + module)


def revive(inner: "Any", config: "tuple[Any, ...]") -> "Any":
    """The `worker_init_fn` of a worker that was not forked: the user's own, if ours cannot be loaded."""
    try:
        return _load("meter.worker_start").WorkerStart(inner, config)
    except Exception:
        return inner


def _leave_word(config_text: str, name: str, text: str) -> None:
    """For the command, which ends a trial that it cannot see into. The program must not go on meanwhile."""
    import json
    import time

    config = json.loads(config_text)
    try:
        path = os.path.join(config["live_folder"], name)
        with open(path + str(os.getpid()), "w", errors="replace") as file:
            file.write(text)
        os.replace(file.name, path)
        if config["trial_folder"]:
            time.sleep(60)
    except OSError:
        pass
    if config["trial_folder"] or name == "refusal":
        os._exit(2)


def _note_fault(config_text: str, fault: Exception) -> None:
    _leave_word(config_text, "fault", "{}: {}".format(type(fault).__name__, fault)[:300])


def _refuse_as_too_old(config_text: str, what: str) -> None:
    needs = "simloader needs Python 3.9 and torch 2.0, or newer ones."
    _leave_word(config_text, "refusal", "The program runs under {}. {}".format(what, needs))


def _install_recorder(config_text: str, cores: "list[int]") -> None:
    version = str(getattr(sys.modules.get("torch.version"), "__version__", _OLDEST_TORCH))
    if int(version.split(".")[0]) < _OLDEST_TORCH:
        _refuse_as_too_old(config_text, "torch " + version)
    _load("program_entry").install_for_program(config_text, cores)


class _Finder:
    """Lets the other finders find torch.utils.data, and installs the recorder once that has run."""

    def __init__(self, config_text: str) -> None:
        self._config_text = config_text
        # Loading OpenMP may bind the process to one core.
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if _IS_PYTHON_TOO_OLD and name.startswith("torch."):
            _refuse_as_too_old(self._config_text, "Python {}.{}".format(*sys.version_info))
        if name != "torch.utils.data":
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)  # type: Any
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: "Any") -> "Any":
        return self._loader.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]
        try:
            _install_recorder(self._config_text, self._cores)
        except Exception as fault:
            _note_fault(self._config_text, fault)


def _begin(config_text: str) -> None:
    is_trial = '"trial_folder": ""' not in config_text
    try:
        if is_trial and not _IS_PYTHON_TOO_OLD and not _load("trial.entry").begin(config_text):
            return
    except Exception as fault:
        _note_fault(config_text, fault)
    sys.meta_path.insert(0, _Finder(config_text))
    if not (is_trial and _IS_PYTHON_TOO_OLD):
        try:
            os.mkdir(_GUARDED_CALL)  # It always fails. The tracer sees it, and lets this process go.
        except OSError:
            pass


def _step_aside() -> None:
    """Leave the path as it would have been, and run the sitecustomize that this one hides."""
    sys.path[:] = [entry for entry in sys.path if entry != _HERE]
    own = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = own


if __name__ == "sitecustomize":
    if "SIMLOADER_RECORD" in os.environ:
        _begin(os.environ["SIMLOADER_RECORD"])
    _step_aside()
