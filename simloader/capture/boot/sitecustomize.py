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
_MOST_PARSES = 32
_parses = []  # type: list[Any]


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
    _load("program_entry").install_for_program(config_text, cores, _parses)


def _watch_parsers(argparse: "Any") -> None:
    """Many programs parse their flags before they import torch, and then drop the parser."""
    import functools

    original = getattr(getattr(argparse, "ArgumentParser", None), "parse_known_args", None)
    if original is None:  # The program has a module of its own by that name.
        return

    @functools.wraps(original)
    def parse_known_args(self: "Any", args: "Any" = None, *rest: "Any", **keywords: "Any") -> "Any":
        caller = sys._getframe().f_back
        while caller and caller.f_globals.get("__name__") == "argparse":
            caller = caller.f_back
        if caller and len(_parses) < _MOST_PARSES:
            words = None if args is None else list(args) if isinstance(args, (list, tuple)) else [""]
            _parses.append((self, words, caller.f_code.co_filename, caller.f_lineno))
        try:
            return original(self, args, *rest, **keywords)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise

    argparse.ArgumentParser.parse_known_args = parse_known_args


class _AfterImport:
    """Lets the other finders find a module, and calls back once that has run."""

    def __init__(self, name: str, callback: "Any") -> None:
        self._name, self._callback = name, callback

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != self._name:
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
        self._callback(module)


class _Finder(_AfterImport):
    """Installs the recorder once torch.utils.data has run."""

    def __init__(self, config_text: str) -> None:
        super().__init__("torch.utils.data", self._install)
        self._config_text = config_text
        # Loading OpenMP may bind the process to one core.
        self._cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if _IS_PYTHON_TOO_OLD and name.startswith("torch."):
            _refuse_as_too_old(self._config_text, "Python {}.{}".format(*sys.version_info))
        return super().find_spec(name, path, target)

    def _install(self, module: "Any") -> None:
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
    if "argparse" in sys.modules:
        _watch_parsers(sys.modules["argparse"])
    else:
        sys.meta_path.insert(0, _AfterImport("argparse", _watch_parsers))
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
