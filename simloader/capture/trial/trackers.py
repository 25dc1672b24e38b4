"""Keeps a trial out of experiment trackers and model hubs. Downloads go on as usual."""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial, wraps
from typing import Any

from simloader.capture.import_hooks import after_import
from simloader.capture.patches import precede

_VARIABLES = {
    "WANDB_MODE": "disabled",
    "SWANLAB_MODE": "disabled",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "COMET_START_ONLINE": "0",
    "COMET_AUTO_LOG_DISABLE": "1",
}
# A program's own arguments would overrule the variables.
_KEYWORDS = (
    ("wandb", "init", {"mode": "disabled"}),
    ("swanlab", "init", {"mode": "disabled"}),
    ("neptune", "Run.__init__", {"mode": "debug"}),
    ("comet_ml", "Experiment.__init__", {"disabled": True}),
    ("comet_ml", "start", {"online": False}),
    ("trackio", "init", {"space_id": None}),
)
_HUB_CHANGES = ("create_", "delete_", "upload_", "preupload_", "update_", "move_", "super_squash_", "duplicate_")


def _force(function: str, forced: dict[str, Any], module: Any) -> None:
    *owners, name = function.split(".")
    with suppress(AttributeError):
        precede(getattr(module, owners[0]) if owners else module, name, lambda _, keywords: keywords.update(forced))


class _Unsent(str):
    """Stands for the address of a repository or of a commit."""

    pr_url = pr_revision = None

    def __init__(self, _: str) -> None:
        self.repo_id = self.url = self.commit_url = self.oid = str(self)


def _unsent(original: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(original)
    def call(_: Any, *arguments: Any, **keywords: Any) -> Any:
        answer = _Unsent(str(keywords.get("repo_id") or (arguments[0] if arguments else "")))
        if not keywords.get("run_as_future"):
            return answer
        future: Future[Any] = Future()
        future.set_result(answer)
        return future

    return call


def _close_hub(module: Any) -> None:
    for name, original in list(vars(module.HfApi).items()):
        if name.startswith(_HUB_CHANGES):
            setattr(module.HfApi, name, _unsent(original))
            if name in vars(module):  # The module's functions are one instance's methods.
                setattr(module, name, getattr(module.api, name))


def _redirect_mlflow(live_folder: str, module: Any) -> None:
    """MLflow cannot be switched off, so its runs go to a folder that ends with the trial."""
    address = f"file://{live_folder}/mlruns"
    module.get_tracking_uri = module._resolve_tracking_uri = lambda *_, **__: address
    os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
    # These name things on the real server.
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID"):
        os.environ.pop(name, None)


def switch_off(live_folder: str) -> None:
    os.environ.update(_VARIABLES)
    for module, function, forced in _KEYWORDS:
        after_import(module, partial(_force, function, forced))
    after_import("huggingface_hub.hf_api", _close_hub)
    after_import("mlflow.tracking._tracking_service.utils", partial(_redirect_mlflow, live_folder))
