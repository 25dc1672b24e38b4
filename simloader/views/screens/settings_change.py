"""The advice as the user's own command, or as the lines to edit."""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from simloader.advice.tuning.settings_change import NewLine, SettingsChange, Unreached
from simloader.advice.tuning.source_choice import argument_of
from simloader.scenario.arguments import keywords, training_arguments
from simloader.trace.summary import Record
from simloader.views.layout.blocks import Block, Code, Paragraph
from simloader.views.snippets import arguments_text, settings_flags
from simloader.views.text import command_line


def _near(text: str) -> str:
    """Files below the present folder lose that part of their names. A name's line break must not begin a command."""
    folder = f"{Path.cwd()}".rstrip(os.sep) + os.sep
    return " ".join((text if folder == os.sep else text.replace(folder, "")).splitlines())


def _line_text(line: NewLine) -> str:
    place = f"{_near(line.file)}:{line.line}"
    return f"{place}:  {line.text.strip()}" if line.text else f"{place}:  set {line.settings} there"


def _call_text(unreached: Unreached, is_for_trainer: bool) -> str:
    arguments = {argument_of(name): value for name, value in unreached.settings.items()}
    if is_for_trainer:
        return training_arguments(arguments)
    return f"DataLoader(..., {keywords(arguments)})" + (unreached.built_at and f"  # at {_near(unreached.built_at)}")


def _texts(change: SettingsChange, is_for_trainer: bool) -> Iterator[str]:
    command = change.new_command or change.present_command
    searched = [each for each in change.unreached if each.was_searched]
    if is_wrapped := bool(command and len(searched) == 1):
        yield command_line("run", *settings_flags(searched[0].settings), "--", *command or ())
    elif change.new_command:
        yield shlex.join(change.new_command)
    yield from map(_line_text, change.lines)
    for each in change.unreached:
        if not (is_wrapped and each.was_searched):
            yield _call_text(each, is_for_trainer)


def permanent_texts(change: SettingsChange) -> list[str]:
    """For what `simloader run` has changed. Empty unless the user's own command or files can say it."""
    if change.unreached:
        return []
    return [*([shlex.join(change.new_command)] if change.new_command else []), *map(_line_text, change.lines)]


def blocks_of_change(change: SettingsChange, is_for_trainer: bool = False) -> list[Block]:
    """Where the program gives the user no way to set something, `simloader run` sets it."""
    unreached = [name for each in change.unreached if each.was_searched for name in each.settings]
    unexplained = [name for name in dict.fromkeys(unreached) if not any(name in each for each in change.remarks)]
    remarks = [*change.remarks]
    if unexplained:
        remarks.append(f"simloader found no flag or line of yours that sets {' or '.join(unexplained)}.")
    blocks: list[Block] = [Code("\n".join(_texts(change, is_for_trainer)))]
    return [*blocks, Paragraph(_near(" ".join(remarks)))] if remarks else blocks


def change_blocks(tuning: Record) -> list[Block]:
    """Without a program to change, or without a change, they give DataLoader's arguments."""
    origin = tuning.scenario.origin
    if not tuning.edits or origin is None or tuning.given.own_feed or not (origin.sources or origin.built_at):
        return [Code(arguments_text(tuning.settings, tuning.scenario))]
    return blocks_of_change(tuning.change, origin.framework == "transformers")
