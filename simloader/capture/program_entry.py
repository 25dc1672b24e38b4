"""Where the meter begins in a program that a command of simloader started."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from pathlib import Path

from simloader.capture.config import RecorderConfig
from simloader.capture.journal import absorb
from simloader.capture.recorder import Recorder


def install_for_program(config_text: str, cores: list[int]) -> None:
    config = RecorderConfig(**json.loads(config_text))
    recorder = Recorder(config, cores)
    recorder.loop_thread = threading.main_thread().ident
    if config.trial_folder:
        from simloader.capture.trial.control import take_control

        if not take_control(recorder):
            return
    try:
        if config.is_steered and config.live_folder:
            from simloader.capture.live import steering, switch

            switch.director = steering.Steering(config.live_folder, cores)
        recorder.install()
    except Exception as fault:
        if config.trial_folder:
            raise
        absorb(fault, config.live_folder)
    if config.live_folder:
        with suppress(OSError):
            Path(config.live_folder, "saw-torch").touch()
