"""The `@component` decorator, and the checking of a component's parameters."""

import copy
import inspect
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, update_wrapper
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, to_json

from fedsched.core.errors import StepError, problem_text, suggest
from fedsched.core.names import NAME_PATTERN
from fedsched.core.spec.catalog import ComponentInfo, ParameterFault, ParameterInfo
from fedsched.core.spec.spec import MODEL_OUTPUT, POOLED
from fedsched.core.terms import Kind, Reveal

_TABLE, _KEY_LENGTH = object(), object()

# Names a stored table, which the task may then read with `ctx.table`.
TableName = Annotated[str, _TABLE]
# A key's length in bits, which each party raises to its own minimum. A longer key would hold a core for hours.
KeyLength = Annotated[int, _KEY_LENGTH, Field(le=16384)]

Check = Callable[[dict[str, Any]], object]
Checks = Check | Mapping[str, Check] | None


class BadParameters(StepError):
    """A component's parameters are wrong in the ways that `faults` lists."""

    def __init__(self, faults: list[ParameterFault]) -> None:
        super().__init__(" ".join(f"{fault.message} {fault.hint}".strip() for fault in faults))
        self.faults = faults


@dataclass(frozen=True)
class _Parameter:
    """One parameter's type, default and validator."""

    annotation: Any
    field: FieldInfo
    adapter: TypeAdapter[Any]

    def default(self) -> Any:
        return copy.deepcopy(self.field.get_default(call_default_factory=True))


class Component:
    """A decorated function. Calling it calls the function."""

    def __init__(self, function: Callable[..., Any], declared: ComponentInfo, check: Checks) -> None:
        update_wrapper(self, function)
        self.function = function
        self.declared = declared
        self._check = check
        arguments = list(inspect.signature(function).parameters.values())
        if not arguments or arguments[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise TypeError(f"Component {declared.name!r} must take the Context as its first argument.")
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise TypeError(f"Component {declared.name!r} must be a plain function, without async or yield.")
        self._takes_any = any(argument.kind is argument.VAR_KEYWORD for argument in arguments)
        self._arguments = [a for a in arguments[1:] if a.kind in (a.POSITIONAL_OR_KEYWORD, a.KEYWORD_ONLY)]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @cached_property
    def _parameters(self) -> dict[str, _Parameter]:
        # Not resolved at decoration, since an annotation may name a class further down the file. The
        # Context's annotation is left out, since it may be imported for type checkers only.
        def annotated() -> None: ...

        annotated.__annotations__ = {
            a.name: a.annotation for a in self._arguments if a.annotation is not a.empty
        }
        names = getattr(inspect.unwrap(self.function), "__globals__", {})
        hints = get_type_hints(annotated, names, include_extras=True)
        parameters = {}
        for argument in self._arguments:
            annotation: Any = hints.get(argument.name, Any)
            if isinstance(field := argument.default, FieldInfo):
                annotation = Annotated[(annotation, *field.metadata)] if field.metadata else annotation
            else:
                field = FieldInfo() if field is argument.empty else FieldInfo(default=field)
            parameters[argument.name] = _Parameter(annotation, field, TypeAdapter(annotation))
        return parameters

    def describe(self, digest: str) -> ComponentInfo:
        parameters = tuple(
            ParameterInfo(
                name,
                _type_name(parameter.annotation),
                required=(required := parameter.field.is_required()),
                default=None if required else json.loads(to_json(parameter.default(), fallback=repr)),
                is_table=_is_marked(parameter.annotation, _TABLE),
                is_key_length=_is_marked(parameter.annotation, _KEY_LENGTH),
            )
            for name, parameter in self._parameters.items()
        )
        doc = inspect.getdoc(self.function) or ""
        return replace(self.declared, digest=digest, doc=doc, parameters=parameters)

    def bind(self, given: Mapping[str, Any], role: str = "") -> dict[str, Any]:
        """The function's keyword arguments, defaults included. Raises BadParameters with every fault."""
        arguments, faults = {}, []
        for name, value in given.items():
            if parameter := self._parameters.get(name):
                try:
                    arguments[name] = parameter.adapter.validate_python(value)
                except ValidationError as error:
                    faults += _faults(name, value, parameter.annotation, error.errors())
            elif self._takes_any:
                arguments[name] = value
            else:
                message = f"Component {self.declared.name!r} has no parameter {name!r}."
                faults.append(ParameterFault((name,), message, suggest(name, self._parameters, "parameters")))
        for name, parameter in self._parameters.items():
            if name in given:
                continue
            if parameter.field.is_required():
                hint = f"Give it a value of type {_type_name(parameter.annotation)}."
                faults.append(ParameterFault((name,), f"Parameter {name!r} is required.", hint))
            else:
                arguments[name] = parameter.default()
        check = self._check.get(role) if isinstance(self._check, Mapping) else self._check
        if check and not faults:
            try:
                check(dict(arguments))
            except (ValueError, StepError) as error:
                faults.append(ParameterFault((), str(error)))
        if faults:
            raise BadParameters(faults)
        return arguments


def component(
    name: str,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
    roles: Sequence[str] | None = None,
    required_inputs: Sequence[str] = (),
    required_roles: Sequence[str] = (),
    optional: Sequence[str] = (),
    agree: Sequence[str] = (),
    talks: Sequence[Sequence[str]] | None = None,
    in_prediction: bool = True,
    predicts_alone: bool = False,
    sums_over: Sequence[str] = (),
    reveals: Mapping[str, Kind | Reveal | Sequence[Kind | Reveal]] | None = None,
    owner_sets: Sequence[str] = (),
    shows: Sequence[str] | None = None,
    default_roles: Sequence[str] = (),
    pools: bool = False,
    same_columns: bool = False,
    check: Checks = None,
) -> Callable[[Callable[..., Any]], Component]:
    """Makes a function a component. It takes a Context, and its keyword arguments are its parameters.

    `roles` are those it serves (default: any). `agree` lists the parameters that must have one value in all
    of a step's tasks, and `talks` the pairs of roles that exchange messages. `check` is given the validated
    parameters, and raises ValueError for a combination that is not allowed. It may be a mapping by role.
    `optional` lists the roles in which a step can go on with fewer parties, under a job's quorum.
    `predicts_alone` says that each party holds the whole model, and exchanges nothing in a prediction.

    `reveals` says what each role learns from the other parties; without it, no wildcard in a grant covers the
    component. `owner_sets` lists the parameters that only a table's owner may set, and `shows` the summary's keys
    and the metrics that a partner may be shown without `rows` and `exact` (default: all).
    """
    if not isinstance(name, str):
        raise TypeError('A component needs a name: write @component("name").')
    declared = ComponentInfo(
        name=_names("name", [name])[0],
        digest="",
        inputs=_names("inputs", inputs),
        outputs=_names("outputs", outputs),
        roles=None if roles is None else _names("roles", roles),
        default_roles=_names("default_roles", default_roles),
        pools=pools,
        same_columns=same_columns,
        agree=(*_listed("agree", agree), *([POOLED] if pools else [])),
        talks=None if talks is None else tuple((one, other) for one, other in talks),
        required_inputs=_names("required_inputs", required_inputs),
        required_roles=_names("required_roles", required_roles),
        optional=_names("optional", optional),
        in_prediction=in_prediction,
        predicts_alone=predicts_alone,
        sums_over=_names("sums_over", sums_over),
        reveals=None if reveals is None else {role: _reveals(given) for role, given in reveals.items()},
        owner_sets=tuple(_listed("owner_sets", owner_sets)),
        shows=None if shows is None else tuple(_listed("shows", shows)),
    )
    if MODEL_OUTPUT in declared.outputs:
        raise ValueError(f"Component {name!r} need not declare the output 'model': ctx.save_model makes it.")
    if unknown := set(declared.required_inputs) - set(declared.inputs):
        raise ValueError(f"Component {name!r} requires {min(unknown)!r}, which is not among its inputs.")
    if declared.roles is not None and (unknown := set(declared.reveals or ()) - {"*", *declared.roles}):
        raise ValueError(f"Component {name!r} reveals to {min(unknown)!r}, which is not among its roles.")
    if declared.roles is not None and (unknown := set(declared.optional) - set(declared.roles)):
        raise ValueError(f"Component {name!r} makes {min(unknown)!r} optional, which is not among its roles.")
    return lambda function: Component(function, declared, check)


def _reveals(given: Kind | Reveal | Sequence[Kind | Reveal]) -> tuple[Reveal, ...]:
    several = [given] if isinstance(given, str | Reveal) else given
    return tuple(one if isinstance(one, Reveal) else Reveal(one) for one in several)


def _listed(what: str, names: Sequence[str]) -> Sequence[str]:
    if isinstance(names, str):
        raise TypeError(f"A component's {what} must be a list: write {what}=[{names!r}].")
    return names


def _names(what: str, names: Sequence[str]) -> tuple[str, ...]:
    for name in _listed(what, names):
        if not re.fullmatch(NAME_PATTERN, name):
            raise ValueError(f"{name!r} cannot be in a component's {what}: use 1 to 64 of A-Z a-z 0-9 _ -.")
    return tuple(names)


def _is_marked(annotation: Any, mark: object) -> bool:
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return any(part is mark or _is_marked(part, mark) for part in get_args(annotation))
    return False


def _type_name(annotation: Any) -> str:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _type_name(parts[0])
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin in (Union, UnionType):
        return " | ".join(map(_type_name, parts))
    if origin and parts:
        return f"{_type_name(origin)}[{', '.join(map(_type_name, parts))}]"
    name: str = getattr(annotation, "__name__", str(annotation))
    return {"NoneType": "None", "Ellipsis": "..."}.get(name, name)


def _faults(name: str, value: Any, annotation: Any, errors: list[ErrorDetails]) -> list[ParameterFault]:
    """One fault for each place, although pydantic reports one for each member of a union."""
    faults: dict[tuple[str | int, ...], ParameterFault] = {}
    for error in errors:
        path = (name, *_path(value, error))
        dotted, hint = ".".join(map(str, path)), ""
        if error["type"] == "missing":
            message = f"Parameter {dotted!r} is required."
        elif error["type"] == "extra_forbidden":
            message = f"There is no parameter {dotted!r}."
            hint = suggest(str(path[-1]), _keys(annotation, path[1:-1]), "parameters")
        else:
            reason = problem_text(error).replace("Input should", "it should")
            message = f"Parameter {dotted!r} is not valid: {reason.rstrip('.')}."
        faults.setdefault(path, ParameterFault(path, message, hint))
    return list(faults.values())


def _path(value: Any, error: ErrorDetails) -> Iterator[str | int]:
    """The error's place, without the labels that pydantic adds for the members of a union."""
    for depth, key in enumerate(error["loc"], 1):
        in_list = isinstance(value, list) and isinstance(key, int) and key < len(value)
        if in_list or (isinstance(value, dict) and key in value):
            value = value[key]
            yield key
        elif error["type"] == "missing" and depth == len(error["loc"]):
            yield key


def _keys(annotation: Any, path: Sequence[str | int]) -> set[str]:
    """The keys of the group of parameters at `path`."""
    if get_origin(annotation) or not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        inner = path[1:] if get_origin(annotation) in (list, tuple, dict) else path
        return {key for part in get_args(annotation) for key in _keys(part, inner)}
    fields = {field.alias or name: field for name, field in annotation.model_fields.items()}
    if not path:
        return set(fields)
    return _keys(fields[str(path[0])].annotation, path[1:]) if path[0] in fields else set()
