"""Defines the rules that translate a FATE module's parameters into a component's."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fedsched.core.errors import suggest
from fedsched.core.jobfile.reading import Reading
from fedsched.core.jobfile.schema import Shape
from fedsched.core.spec.faults import KeyPath
from fedsched.core.spec.spec import NEED_RUN
from fedsched.core.spec.values import describe
from fedsched.fate.conf import Layer

DATA_ROLES = ("guest", "host", "local")
_BOOLEAN = Shape(bool)


@dataclass(frozen=True)
class Rule:
    """Says how one parameter of a FATE module is translated."""

    default: Any  # FATE's.


@dataclass(frozen=True)
class Carried(Rule):
    """Passes the value on as the component's parameter `native`, which the component checks."""

    native: str
    convert: Callable[[str], Any] = str  # For text, which FATE accepts in several spellings.


@dataclass(frozen=True)
class Combined(Rule):
    """Leaves the value to the module's `combine`. A fault in `native` is reported at this parameter."""

    native: str = ""


@dataclass(frozen=True)
class Fixed(Rule):
    """Refuses any value but the default and `also`, in upper or lower case, since it would change the result."""

    also: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Noted(Rule):
    """Ignores a value that cannot change the result, with a note. With no `reason`, the module's note covers it."""

    reason: str = ""


class Given:
    """Holds one seat's parameters for one step, by their dotted FATE names, and translates them."""

    def __init__(self, module: "Module", layers: Iterable[Layer], conf: Reading) -> None:
        self.module, self.conf = module, conf
        self.values: dict[str, Any] = {}
        self.paths: dict[str, KeyPath] = {}
        for layer in layers:
            for key, path, value in self._leaves("", layer.path, layer.values):
                self.values[key], self.paths[key] = value, path

    def __getitem__(self, key: str) -> Any:
        return self.values.get(key, self.module.rules[key].default)

    def flag(self, key: str) -> bool:
        return bool(self.conf.read(self.paths.get(key, ()), self[key] or False, _BOOLEAN))

    def check_among(self, key: str, names: Iterable[Any], known: Sequence[str]) -> None:
        """Refuses an entry of a list parameter that is not supported."""
        for name in names:
            if name not in known:
                message = f"{self.module.name}'s {key} is not supported with {describe(name)}."
                self.conf.fault(self.paths[key], message, f"Choose among {', '.join(known)}.")

    def unused(self, reason: str, *keys: str) -> None:
        """Notes those of the parameters that are set, although the others leave them no effect."""
        for key in keys:
            if self[key] not in (self.module.rules[key].default, None, [], {}):
                self.conf.note(self.paths[key], f"{key} has no effect: {reason}.")

    def _leaves(self, prefix: str, path: KeyPath, group: Any) -> Iterator[tuple[str, KeyPath, Any]]:
        known = self.module.groups[prefix]
        for name, value in self.conf.mapping(path, group, "a group of parameters").items():
            if name not in known:
                message = f"{self.module.name} has no parameter {describe(prefix + name)}."
                self.conf.fault((*path, name), message, suggest(name, known, "parameters"))
            elif f"{prefix}{name}." in self.module.groups:
                yield from self._leaves(f"{prefix}{name}.", (*path, name), value)
            else:
                yield prefix + name, (*path, name), value

    def translate(self) -> dict[str, Any]:
        """FATE's defaults are written out, so that they hold whatever the component's own are."""
        native = {}
        for key, rule in self.module.rules.items():
            value = self[key]
            if isinstance(rule, Carried):
                if value is not None or rule.default is not None:
                    native[rule.native] = rule.convert(value) if isinstance(value, str) else value
            elif value == rule.default or value in (None, [], {}):
                continue
            elif isinstance(rule, Fixed) and _lower(value) not in map(_lower, (rule.default, *rule.also)):
                choices = " or ".join(describe(choice) for choice in (rule.default, *rule.also))
                message = f"{self.module.name}'s {key} is not supported as {describe(value)}."
                self.conf.fault(self.paths[key], message, f"Leave it out, or set it to {choices}.")
            elif isinstance(rule, Noted) and rule.reason:
                # One note serves a group in which nothing takes effect.
                group = key.rpartition(".")[0]
                members = [r for name, r in self.module.rules.items() if name.startswith(f"{group}.")]
                whole = members and all(isinstance(member, Noted) for member in members)
                path, name = (self.paths[key][:-1], group) if whole else (self.paths[key], key)
                self.conf.note(path, f"{name} has no effect: {rule.reason}.")
        return native | self.module.combine(self)


@dataclass(frozen=True)
class Module:
    """Maps a FATE module to the component that does its work."""

    name: str
    component: str
    roles: tuple[str, ...]  # Those whose parameters reach a task.
    inputs: tuple[str, ...]
    rules: Mapping[str, Rule]  # By dotted name.
    # Makes the component's parameters that depend on several of FATE's.
    combine: Callable[[Given], dict[str, Any]] = lambda given: {}
    outputs: tuple[str, ...] = ("data",)  # In the order of FATE's data outputs.
    spare_inputs: tuple[str, ...] = ()  # Those that only save FATE work, and are passed over with a note.
    note: str = ""  # Said once in a job that uses the module.

    @cached_property
    def groups(self) -> dict[str, set[str]]:
        """The names that may follow each prefix: "" at the top, "init_param." inside that group."""
        groups = {"": {NEED_RUN}}
        for key in self.rules:
            prefix = ""
            for part in key.split("."):
                groups.setdefault(prefix, set()).add(part)
                prefix += f"{part}."
        return groups

    def fate_key(self, native: str) -> str:
        carriers = ((key, rule) for key, rule in self.rules.items() if isinstance(rule, Carried | Combined))
        return next((key for key, rule in carriers if rule.native == native), native)


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


def noted(group: str, reason: str = "", /, **defaults: Any) -> dict[str, Rule]:
    """Rules for parameters that share a reason, in a group or (with "") at the top."""
    return {f"{group}.{key}".lstrip("."): Noted(default, reason) for key, default in defaults.items()}
