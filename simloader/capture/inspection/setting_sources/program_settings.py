"""What the running program was configured with, looked up by key where its source can be followed no further."""

from __future__ import annotations

import ast
import linecache
import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path, PosixPath, WindowsPath
from typing import Any

from simloader.capture.inspection.setting_sources import flags, overrides
from simloader.capture.inspection.setting_sources.assignments import Keys
from simloader.capture.inspection.setting_sources.config_files import entries_in, files_named
from simloader.capture.inspection.setting_sources.invocation import Invocation
from simloader.capture.inspection.setting_sources.leads import Lead
from simloader.capture.inspection.setting_sources.scopes import Scope
from simloader.capture.inspection.setting_sources.values import ABSENT, attributes_of, literal

Call = tuple[ast.Call, Scope]
_LONGEST_PATH = 300


class ProgramSettings:
    def __init__(self, scopes: list[Scope], invocation: Invocation, parses: Sequence[flags.Parse]) -> None:
        self.scopes, self._invocation, self._seen_parses = scopes, invocation, parses
        self.worker_counts: set[tuple[Scope, str]] = set()  # the expressions on the way to `num_workers`
        self._users = [scope for scope in scopes if scope.is_users]

    @cached_property
    def _sources(self) -> list[str]:
        return ["".join(linecache.getlines(file)) for file in dict.fromkeys(scope.file for scope in self._users)]

    @cached_property
    def _parses(self) -> Sequence[flags.Parse]:
        """A spawned rank is handed its arguments ready parsed, though it may have built the parser again."""
        if self._seen_parses or not any(scope.module.get("__name__") == "__mp_main__" for scope in self._users):
            return self._seen_parses
        kind = attributes_of(sys.modules.get("argparse")).get("ArgumentParser", ())
        values = (value for scope in self._users for value in scope.module.values())
        return [(each, None, "", 0) for each in values if issubclass(type(each), kind)]

    @cached_property
    def _config_files(self) -> list[str]:
        """Those that the command names, or else the program's own source and variables."""
        folders = [".", self._invocation.folder, *(str(Path(scope.file).parent) for scope in self._users)]
        values = (value for scope in self._users for value in scope.names.values())
        paths = [str(each)[:_LONGEST_PATH] for each in values if type(each) in (str, PosixPath, WindowsPath)]
        own = [file for file in files_named([*paths, *self._sources], folders) if not file.endswith(".py")]
        return files_named(self._invocation.arguments, folders) or own

    def variable(self, name: Any) -> list[Lead]:
        is_own = any(re.search(rf"environ\[.{re.escape(str(name))}.\] *= ", text) for text in self._sources)
        return [] if is_own else self._invocation.variable(str(name), os.environ.get(str(name), ABSENT))

    def given(self, key: str) -> list[Lead]:
        return [lead._replace(is_certain=False) for lead in flags.words_naming(key, self._invocation)]

    def in_command(self, keys: Keys, holder: Any) -> tuple[list[Lead], bool]:
        """The leads, and whether they are known to outrank any configuration file."""
        key, scopes, invocation = keys[-1], self.scopes, self._invocation
        if type(key) is not str:
            word = invocation.arguments[key - 1 : key] if holder is sys.argv and key > 0 else []
            leads = invocation.replacing(key - 1, "", name=f"argument {key}", value=literal(word[0])) if word else []
            return leads, True
        leads = (
            overrides.mmengine_overrides(key, scopes, self._parses, invocation)
            or overrides.ultralytics_overrides(key, holder, scopes, invocation)
            or overrides.hydra_overrides(keys, holder, scopes, invocation)
        )
        if leads:
            return leads, True
        if parsed := list(flags.argparse_flags(key, self._parses, invocation)):
            return [lead for leads, _ in parsed for lead in leads], any(is_preset for _, is_preset in parsed)
        contexts = (scope.names.get("ctx") for scope in scopes if scope.library in ("click", "typer"))
        leads = next(filter(None, (flags.click_flags(key, context, invocation) for context in contexts)), [])
        leads = leads or flags.words_naming(key, invocation)
        return leads, bool(leads)

    def named(self, keys: Keys, holder: Any) -> list[Lead]:
        leads, is_final = self.in_command(keys, holder)
        leads = leads if is_final else leads + entries_in(self._config_files, keys)
        return [lead._replace(key=str(keys[-1]), is_certain=lead.is_certain and len(leads) == 1) for lead in leads]

    @cached_property
    def _users_calls(self) -> list[tuple[Any, Call]]:
        """Each with what it calls."""
        return [
            (scope.value_of(node.func), (node, scope))
            for scope in self._users
            for statement, _ in scope.statements
            if not hasattr(statement, "body")
            for node in ast.walk(statement)
            if isinstance(node, ast.Call)
        ]

    def calls_of(self, kind: type, holder: Any) -> list[Call]:
        """Those in the user's running code that may have built this object."""
        calls = [call for function, call in self._users_calls if function is kind]
        kept = [
            (call, scope)
            for call, scope in calls
            for node, _ in scope.statements
            if isinstance(node, ast.Assign) and node.value is call and scope.value_of(node.targets[0]) is holder
        ]
        return kept or calls

    def library_calls(self, key: Any) -> list[tuple[Keys, Call]]:
        """The user's calls to a library that is known to take this key, each with the way to it among the keywords."""
        runner, loader = overrides.mmengine_loader(self.scopes)
        if loader:
            return [((loader, key), call) for call in self.calls_of(type(runner), runner)]
        entries = [scope for scope in self.scopes if scope.library == "ultralytics" and key == "workers"][-1:]
        callers = [(scope.caller, scope.own_names) for scope in entries if scope.caller and scope.caller.is_users]
        return [((key,), (call, scope)) for scope, names in callers if (call := scope.running_call(names))]
