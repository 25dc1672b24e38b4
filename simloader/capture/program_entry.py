"""Where the meter begins in a program that a command of simloader started."""

from __future__ import annotations

import json
import threading
from contextlib import suppress
from pathlib import Path

from simloader.capture.config import RecorderConfig
from simloader.capture.inspection.setting_sources.flags import Parse
from simloader.capture.inspection.setting_sources.search import SourceSearch
from simloader.capture.journal import absorb
from simloader.capture.loaders import history
from simloader.capture.recorder import Recorder


def install_for_program(config_text: str, cores: list[int], parses: list[Parse]) -> None:
    """`parses` goes on being filled, whenever the program calls argparse."""
    config = RecorderConfig(**json.loads(config_text))
    history.source_search = SourceSearch(config.command, config.command_folder, parses)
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
