"""Follows an argument of a call back through the source: through names, look-ups, objects and the calling frames."""

from __future__ import annotations

import ast
import os
import re
import sys
import types
from functools import partial
from typing import Any

from simloader.capture.inspection.setting_sources import formulas
from simloader.capture.inspection.setting_sources.assignments import Keys, access_of, assignments_to, mentions
from simloader.capture.inspection.setting_sources.classes import (
    calls_of_base,
    class_scope,
    is_bound,
    may_assign,
    methods_of,
    parameters_of,
)
from simloader.capture.inspection.setting_sources.leads import (
    EXPRESSION,
    FIXED,
    SETTINGS,
    WORKERS,
    Lead,
    is_named_for,
    is_named_otherwise,
)
from simloader.capture.inspection.setting_sources.program_settings import Call, ProgramSettings
from simloader.capture.inspection.setting_sources.scopes import END, Position, Scope, start_of
from simloader.capture.inspection.setting_sources.values import (
    ABSENT,
    PLAIN,
    UNKNOWN,
    apply_formula,
    attributes_of,
    is_one_of,
    part_of,
    truth,
)
from simloader.capture.system.failure_facts import is_users_file

_MOST_STEPS = 120
# Calls whose result holds what their arguments hold
_COPYING = re.compile(r"(deep)?copy|vars|asdict|replace|partial|(Simple)?Namespace|\w*[dD]ict|to_container")


def _found(leads: list[Lead]) -> list[Lead]:
    return [lead for lead in leads if lead.kind != EXPRESSION]


def with_default(leads: list[Lead], default: Any) -> list[Lead]:
    return [lead._replace(value=default) if lead.value is ABSENT else lead for lead in leads]


def _doubted(leads: list[Lead], is_certain: bool = False) -> list[Lead]:
    return leads if is_certain else [lead._replace(is_certain=False) for lead in leads]


def _keyed(leads: list[Lead], key: Any) -> list[Lead]:
    return [lead._replace(key=lead.key or str(key)) for lead in leads]


class Follower:
    """For one setting. `keys` are what is still to be looked up in the expression at hand."""

    def __init__(self, setting: str, workers: int, program: ProgramSettings) -> None:
        self._setting, self._workers, self._program = setting, workers, program
        self._steps, self._is_in_library_call, self._has_met_operation = 0, False, False
        self._entered: set[tuple[int, Keys]] = set()  # A method may work an attribute out from itself.
        self._longest: Keys = ()  # the most that is known of the way to the latest key
        self._calls: dict[Scope, list[Call]] = {}  # that ran the scopes which have ended

    def follow(self, node: ast.expr | None, keys: Keys, scope: Scope, use: Position) -> list[Lead]:
        self._steps += 1
        if node is None or self._steps > _MOST_STEPS:
            return []
        is_written = not keys and hasattr(node, "lineno")
        if not keys and self._setting == "num_workers" and not self._has_met_operation:
            self._program.worker_counts.add((scope, ast.unparse(node)))
        self._longest = max(keys, self._longest, key=len) if keys[-1:] == self._longest[-1:] else keys
        if isinstance(node, ast.Constant):
            return [scope.replacing(node, value=node.value)] if is_written else []
        leads = [scope.replacing(node, kind=EXPRESSION)] if is_written and scope.is_users else []
        if access := access_of(node, scope):
            if access.holder is None or scope.value_of(access.holder) is os.environ:
                found = self._program.variable(access.key)
            else:
                found = self.follow(access.holder, (access.key, *keys), scope, use)
            default = UNKNOWN if access.default is None else scope.value_of(access.default)
            return leads + _keyed(found if access.default is None else with_default(found, default), access.key)
        if isinstance(node, ast.Name):
            return leads + self._name(node.id, keys, scope, use)
        if isinstance(node, ast.IfExp) and (keys or not self._is_test_involved(node, scope)):
            test = truth(scope.value_of(node.test))
            for side in (node.body, node.orelse) if test is None else (node.body if test else node.orelse,):
                leads += _doubted(self.follow(side, keys, scope, use), test is not None)
            return leads
        if not keys and formulas.is_operation(node, scope):
            return leads + self._operation(node, scope, use)
        if isinstance(node, ast.Dict) and keys:
            return self._entry(node, keys, scope, use)
        return leads + self._result(node, keys, scope, use) if isinstance(node, ast.Call) else leads

    def _is_worker_count(self, node: ast.expr, scope: Scope) -> bool:
        value, text = scope.value_of(node), ast.unparse(node)
        is_equal = self._setting != "num_workers" and type(value) is int and value == self._workers
        return is_equal and ((scope, text) in self._program.worker_counts or "workers" in text.lower())

    def _is_test_involved(self, node: ast.IfExp, scope: Scope) -> bool:
        return any(
            self._is_worker_count(each, scope) or mentions(node.body, each) or mentions(node.orelse, each)
            for each in formulas.operands(node.test, scope)
        )

    def _operation(self, node: ast.expr, scope: Scope, use: Position) -> list[Lead]:
        self._has_met_operation = True
        parts = {ast.unparse(each): each for each in formulas.operands(node, scope)}
        counts = {text: "w" for text, each in parts.items() if self._is_worker_count(each, scope)}
        computed_at = f"`{ast.unparse(node)}` at {scope.place(use[0])}"
        leads = [Lead(WORKERS, formula=formulas.formula_of(node, scope, counts))] if counts else []
        for text in (text for text in parts if text not in counts and not is_named_otherwise(text)):
            # The user's own operation is replaced whole, and a library's stays on the way.
            found = self.follow(parts[text], (), scope, use)
            for lead in _found(found) if scope.is_users else found:
                if lead.name or is_named_for(self._setting, lead.key):
                    formula = formulas.formula_of(node, scope, {**counts, text: lead.formula})
                    is_cast = formula == f"int({lead.formula})"
                    leads.append(
                        lead._replace(formula=formula, computed_at=lead.computed_at if is_cast else computed_at)
                    )
        return leads

    def _entry(self, node: ast.Dict, keys: Keys, scope: Scope, use: Position) -> list[Lead]:
        for key, value in zip(node.keys[::-1], node.values[::-1]):
            if isinstance(key, ast.Constant) and key.value == keys[0]:
                return _keyed(self.follow(value, keys[1:], scope, use), keys[-1])
            if key is None and (leads := self._held(value, keys, scope, use)):
                return leads
        return [scope.adding(node, keys[0], value=ABSENT)] if scope.is_users and len(keys) == 1 else []

    def _held(self, node: ast.expr | None, keys: Keys, scope: Scope, use: Position) -> list[Lead]:
        """Nothing, if the mapping lacks the key."""
        leads = [lead for lead in self.follow(node, keys, scope, use) if lead.value is not ABSENT]
        return [] if node is None or part_of(scope.value_of(node), *keys) is ABSENT else leads

    def _result(self, call: ast.Call, keys: Keys, scope: Scope, use: Position) -> list[Lead]:
        function = scope.value_of(call.func)
        if keys and _COPYING.fullmatch(ast.unparse(call.func).rpartition(".")[2]):
            if given := next((each.value for each in call.keywords if each.arg == keys[0]), None):
                return _keyed(self.follow(given, keys[1:], scope, use), keys[-1])
            inner = [each.value for each in call.keywords if each.arg is None]
            inner += call.args[:1] if function is not partial else []
            inner += [call.func.value] if isinstance(call.func, ast.Attribute) and not call.args else []
            leads = [lead for each in inner for lead in self.follow(each, keys, scope, use)]
            can_add = (
                scope.is_users and len(keys) == 1 and hasattr(call, "lineno") and is_one_of(function, dict, partial)
            )
            return leads or ([scope.adding(call, keys[0], value=ABSENT)] if can_add else [])
        if keys and issubclass(type(function), type):
            return self._object(function, UNKNOWN, keys, [(call, scope)])
        if type(function) is not types.FunctionType or not is_users_file(function.__code__.co_filename):
            return []
        called = self._ended(function, [(call, scope)])
        returns = [node for node, _ in called.statements if isinstance(node, ast.Return)]
        leads = [lead for node in returns for lead in self.follow(node.value, keys, called, start_of(node))]
        return _doubted(leads, len(returns) == 1)

    def _ended(self, function: types.FunctionType, calls: list[Call], holder: Any = UNKNOWN) -> Scope:
        scope = Scope(function.__code__.co_filename, function.__globals__, function.__code__)
        self._calls[scope], scope.known["self"] = calls, holder
        return scope

    def _assigned(self, path: Keys, scope: Scope, use: Position) -> tuple[list[Lead], bool]:
        """The leads, and whether one of the assignments has surely run."""
        leads: list[Lead] = []
        for each in assignments_to(path, scope, use):
            at = start_of(each.statement)
            if each.method == "setdefault":
                default = scope.value_of(each.value) if each.value else UNKNOWN
                return leads + with_default(self._name(path[0], path[1:], scope, at), default), True
            found = (self._held if each.method else self.follow)(each.value, each.keys, scope, at)
            if each.condition and not each.keys:
                found = [
                    lead._replace(remark=lead.remark and f"{lead.remark}, where `{each.condition}`") for lead in found
                ]
            leads += _doubted(_keyed(found, path[-1]), each.is_certain)
            if each.is_certain and (found or not each.method):
                return leads, True
        return leads, False

    def _name(self, name: str, keys: Keys, scope: Scope, use: Position) -> list[Lead]:
        holder = scope.names.get(name, UNKNOWN)
        leads, is_settled = self._assigned((name, *keys), scope, use)
        if not is_settled:
            leads += self._from_outside(name, keys, scope)
        if keys and not _found(leads):
            leads += self._inside(holder, keys)
        value = part_of(holder, *keys)
        fitting = [
            lead
            for lead in _found(leads)
            if type(value) not in PLAIN or is_one_of(result := self._gives(lead), UNKNOWN, ABSENT) or result == value
        ]
        if not fitting and (keys or scope.is_module or not is_settled):
            named = self._named(keys or (name,), part_of(holder, *keys[:-1]) if keys else UNKNOWN)
            leads += [lead for lead in named if value is not ABSENT or lead.value is ABSENT]
        elif scope.is_module and not keys and not any(lead.name for lead in leads):
            leads += self._program.given(name)  # Some scripts let the command set any of their globals.
        return _keyed(leads, (name, *keys)[-1])

    def _named(self, keys: Keys, holder: Any) -> list[Lead]:
        calls = [] if self._is_in_library_call else self._program.library_calls(keys[-1])
        self._is_in_library_call |= bool(calls)
        leads = [lead for path, call in calls for lead in self.argument(path[0], None, path[1:], *call)]
        if calls and keys[-1] not in SETTINGS:
            leads = with_default(leads, UNKNOWN)  # The library has a default of its own.
        return leads or self._program.named(self._longest if self._longest[-len(keys) :] == keys else keys, holder)

    def _gives(self, lead: Lead) -> Any:
        return apply_formula(lead.formula, lead.value, self._workers)

    def _from_outside(self, name: str, keys: Keys, scope: Scope) -> list[Lead]:
        code, running = scope.code, self._program.scopes
        if code and not scope.is_module and name in code.co_freevars:
            outer = [
                each for each in running if each.file == scope.file and each.code and name in each.code.co_cellvars
            ]
            return self._name(name, keys, outer[0], (outer[0].frames[0].f_lineno, 0)) if outer else []
        if code and not scope.is_module and name in (*code.co_varnames, *code.co_cellvars):
            return [] if name == "self" else self._parameter(name, keys, scope)
        if not scope.is_module:
            return self._global(scope.module, (name, *keys))
        for node, _ in scope.statements:
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                relative = f"{scope.module.get('__package__')}." if getattr(node, "level", 0) else ""
                module = attributes_of(sys.modules.get(f"{relative}{getattr(node, 'module', '')}"))
                if name == (alias.asname or alias.name) or (alias.name == "*" and name in module):
                    return self._global(module, (name if alias.name == "*" else alias.name, *keys))
        return []

    def _global(self, module: Any, path: Keys) -> list[Lead]:
        file, self._steps = module.get("__file__"), self._steps + 1
        if type(file) is not str or not is_users_file(file) or path[0] not in module or self._steps > _MOST_STEPS:
            return []
        running = [each for each in self._program.scopes if each.is_module and each.module is module]
        scope, use = (running[0], (running[0].frames[0].f_lineno, 0)) if running else (Scope(file, module), END)
        return self._name(path[0], path[1:], scope, use)

    def _inside(self, holder: Any, keys: Keys) -> list[Lead]:
        """Where the holder came from is lost, but what it is may tell."""
        if type(holder) is types.ModuleType:
            return self._global(vars(holder), keys)
        if issubclass(type(holder), type):
            return self._class_attribute(holder, keys)
        if type(holder).__module__ in ("builtins", "argparse", "types") or (id(holder), keys) in self._entered:
            return []
        self._entered.add((id(holder), keys))
        return self._object(type(holder), holder, keys, self._program.calls_of(type(holder), holder))

    def _class_attribute(self, kind: type, keys: Keys) -> list[Lead]:
        scope = class_scope(kind, keys[0])
        return self._assigned(keys, scope, END)[0] if scope else []

    def _object(self, kind: type, holder: Any, keys: Keys, calls: list[Call]) -> list[Lead]:
        """What its methods assign, or else what it was built with."""
        methods, leads = methods_of(kind), []
        for method in (each for each in methods if each.__name__ != "__init__" and may_assign(each, keys)):
            found, is_settled = self._assigned(("self", *keys), self._ended(method, [], holder), END)
            leads += _doubted(found)
        builders = [each for each in methods if each.__name__ == "__init__"]
        own_calls = calls
        while any(may_assign(each, keys) for each in builders):
            scope = self._ended(builders.pop(0), own_calls, holder)
            found, is_settled = self._assigned(("self", *keys), scope, END)
            leads += found
            if is_settled:
                return leads
            own_calls = [(call, scope) for call in calls_of_base(scope)]
        # A dataclass has no source for this, and Lightning keeps the arguments in `self.hparams`.
        parameters = parameters_of(next((each for each in methods if each.__name__ == "__init__"), None))
        for place, name in ((place, key) for place, key in enumerate(keys[:2]) if key in parameters):
            position, default = parameters[name]
            found = [lead for each in calls for lead in self.argument(name, position, keys[place + 1 :], *each)]
            return leads + _doubted(with_default(found, default), len(calls) == 1)
        return leads or self._class_attribute(kind, keys)

    def _callers(self, scope: Scope) -> list[Call]:
        call = scope.caller and scope.caller.running_call(scope.own_names)
        return [(call, scope.caller)] if call and scope.caller else self._calls.get(scope, [])

    def _passed(self, name: str, position: int | None, keys: Keys, scope: Scope) -> list[Lead]:
        callers = self._callers(scope)
        leads = [lead for each in callers for lead in self.argument(name, position, keys, *each)]
        return _doubted(leads, len(callers) == 1)

    def _parameter(self, name: str, keys: Keys, scope: Scope) -> list[Lead]:
        signature = getattr(scope.tree, "args", None)
        if signature is None:
            return []
        if signature.kwarg and signature.kwarg.arg == name:
            return self._passed(keys[0], None, keys[1:], scope) if keys else []
        positional = [each.arg for each in (*signature.posonlyargs, *signature.args)]
        defaults = dict(zip(positional[::-1], signature.defaults[::-1]))
        defaults.update(zip((each.arg for each in signature.kwonlyargs), signature.kw_defaults))
        if name not in positional and name not in defaults:
            return []
        leads = self._passed(name, positional.index(name) if name in positional else None, keys, scope)
        if (default := defaults.get(name)) is None or keys:
            return leads
        if leads and all(lead.kind == FIXED and lead.value is ABSENT for lead in leads):
            return self.follow(default, (), scope, start_of(scope.tree))
        return with_default(leads, scope.value_of(default))

    def argument(self, name: str, position: int | None, keys: Keys, call: ast.Call, scope: Scope) -> list[Lead]:
        """`position` counts `self`."""
        use = start_of(call)
        given = next((each.value for each in call.keywords if each.arg == name), None)
        if given is None and position is not None:
            position -= is_bound(call.func, scope)
            starred = next((at for at, each in enumerate(call.args) if isinstance(each, ast.Starred)), len(call.args))
            if 0 <= position < starred:
                given = call.args[position]
            elif starred < len(call.args) and scope.code:
                passed_on = scope.value_of(call.args[starred].value)  # type: ignore[attr-defined]
                if type(passed_on) is tuple and position - starred < len(passed_on):
                    return self._passed(name, scope.code.co_argcount + position - starred, keys, scope)
        if given is not None:
            return _keyed(self.follow(given, keys, scope, use), (name, *keys)[-1])
        mappings = [each.value for each in call.keywords if each.arg is None]
        holding = [each for each in mappings if part_of(scope.value_of(each), name) is not ABSENT]
        preset = [call.func] if type(scope.value_of(call.func)) is partial else []
        leads = [
            lead
            for each in (*(holding or mappings[:1]), *preset)
            for lead in self.follow(each, (name, *keys), scope, use)
        ]
        if holding or keys:
            return leads
        if not scope.is_users:
            return leads or [Lead(FIXED, value=ABSENT)]
        count = next((ast.unparse(each.value) for each in call.keywords if each.arg == "num_workers"), "")
        is_shared = scope.code is not None and count in scope.code.co_varnames[: scope.code.co_argcount]
        leads = [lead for lead in _found(leads) if lead.kind != FIXED]
        return leads or [scope.adding(call, name, value=ABSENT, workers_name=count if is_shared else "")]
