"""Any program as a component: an admin's TOML file says how to call it, and files carry the rest.

The command comes from that file alone and is run without a shell. A job's parameters reach only `task.json`.
"""

import csv
import inspect
import json
import os
import shutil
import signal
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from pydantic import BaseModel, Field, JsonValue, ValidationError

from fedsched.core.errors import FedschedError, StepError
from fedsched.core.protocol.encoding import first_problem
from fedsched.core.terms import Kind
from fedsched.worker.task.component import Component, KeyLength, TableName, component
from fedsched.worker.task.context import Context
from fedsched.worker.task.files import read_table, write_table

_ID_KEY, _LABEL_KEY = b"fedsched.id", b"fedsched.label"
_TEXT = (pa.string(), pa.large_string(), pa.string_view())
_TYPES: dict[str, Any] = {
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "list": list,
    "dict": dict,
    "table": TableName,
    "key_length": KeyLength,
}


class _Parameter(BaseModel, extra="forbid"):
    """A parameter, as the TOML file declares it."""

    type: Literal["str", "int", "float", "bool", "list", "dict", "table", "key_length"] = "str"
    choices: list[str | int] = []
    default: JsonValue = None

    def declare(self, name: str) -> inspect.Parameter:
        annotation = Literal[tuple(self.choices)] if self.choices else _TYPES[self.type]
        default = self.default if "default" in self.model_fields_set else inspect.Parameter.empty
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


class _Program(BaseModel, extra="forbid"):
    """The contents of a program's TOML file."""

    command: list[str] = Field(min_length=1)
    name: str | None = None
    doc: str = ""
    format: Literal["csv", "parquet", "arrow"] = "csv"
    environment: dict[str, str] = {}
    parameters: dict[str, _Parameter] = {}
    # The rest are the arguments of `@component`.
    inputs: list[str] = []
    outputs: list[str] = []
    roles: list[str] | None = None
    required_inputs: list[str] = []
    required_roles: list[str] = []
    optional: list[str] = []
    agree: list[str] = []
    talks: list[tuple[str, str]] | None = None
    in_prediction: bool = True
    predicts_alone: bool = False
    reveals: dict[str, Kind | list[Kind]] | None = None
    owner_sets: list[str] = []
    shows: list[str] | None = None


class _WrittenMetric(BaseModel, extra="forbid"):
    """One entry of the metrics file that a program writes."""

    name: str
    value: float
    iteration: int | None = None


def load(file: Path) -> tuple[Component, list[Path]]:
    """The component, and the files that its digest covers: this one, and those beside it that it names."""
    try:
        program = _Program.model_validate(tomllib.loads(file.read_text(encoding="utf-8-sig")))
    except ValidationError as error:
        raise ValueError(first_problem(error)) from None

    def run(ctx: Context, /, **parameters: Any) -> None:
        _Run(program, file.parent, ctx).perform(parameters)

    first = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
    declared = [parameter.declare(name) for name, parameter in program.parameters.items()]
    run.__signature__, run.__doc__ = inspect.Signature([first, *declared]), program.doc  # type: ignore[attr-defined]
    shape = program.model_dump(exclude={"command", "name", "doc", "format", "environment", "parameters"})
    named = [file.parent / word.partition("{here}/")[2] for word in program.command]
    return component(program.name or file.stem, **shape)(run), [file, *filter(Path.is_file, named)]


class _Run:
    """Writes a program's input files, runs it, and reads its results."""

    def __init__(self, program: _Program, here: Path, ctx: Context) -> None:
        self._program = program
        self._here = here
        self._ctx = ctx
        # Among the job's leftovers, so that it goes with them even if this task is killed.
        self._work = ctx._inputs.mailbox.with_suffix(".work")
        self._id_columns: list[str] = []
        self._marks: dict[bytes, str] = {}  # Which columns the inputs call their id and their label.
        self._text_columns: set[str] = set()

    def perform(self, parameters: dict[str, Any]) -> None:
        self._work.mkdir(parents=True, exist_ok=True)
        try:
            task = self._write_inputs(parameters)
            (self._work / "task.json").write_text(json.dumps(task, indent=2))
            status = self._call()
            if status != 0:
                raise StepError(self._failure(status, Path(task["error"])))
            self._collect(task)
        finally:
            shutil.rmtree(self._work, ignore_errors=True)

    def _write_inputs(self, parameters: dict[str, Any]) -> dict[str, Any]:
        ctx, program = self._ctx, self._program
        tables = [name for name, parameter in program.parameters.items() if parameter.type == "table"]
        about = ("job_id", "step", "role", "party_id", "version", "parties", "cores", "user", "predicting")
        return {
            **{name: getattr(ctx, name) for name in about},
            "parameters": parameters,
            "terms": {name: getattr(ctx.terms, name) for name in ("rows", "exact", "min_rows")},
            "inputs": {name: self._write_input(f"input.{name}", ctx.input(name)) for name in program.inputs},
            "tables": {
                name: self._write_input(f"table.{name}", ctx.table(parameters[name])) for name in tables
            },
            "id_column": next(iter(self._id_columns), None),
            "label_column": self._marks.get(_LABEL_KEY),
            "model": self._write_input("model", ctx.model),
            "outputs": {
                name: str(self._work / f"output.{name}.{program.format}") for name in program.outputs
            },
            **{name: str(self._work / name) for name in ("metrics", "summary", "save_model", "error")},
        }

    def _write_input(self, name: str, value: Any) -> str | None:
        if value is None:
            return None
        if not isinstance(value, pa.Table):
            (self._work / name).write_bytes(value if isinstance(value, bytes) else json.dumps(value).encode())
            return str(self._work / name)
        self._id_columns.append(
            (value.schema.metadata or {}).get(_ID_KEY, b"").decode() or value.column_names[0]
        )
        self._text_columns.update(field.name for field in value.schema if field.type in _TEXT)
        for mark, column in (value.schema.metadata or {}).items():
            if mark in (_ID_KEY, _LABEL_KEY):
                self._marks.setdefault(mark, column.decode())
        file = self._work / f"{name}.{self._program.format}"
        if self._program.format == "arrow":
            write_table(value, file)
        elif self._program.format == "parquet":
            import pyarrow.parquet

            pyarrow.parquet.write_table(value, file)
        else:
            from fedsched.table_files.write import export

            write_table(value, file.with_suffix(".draft"))
            with file.open("wb") as text:
                text.writelines(export(file.with_suffix(".draft"), "csv", raw=True))
            file.with_suffix(".draft").unlink()
        return str(file)

    def _call(self) -> int:
        def filled(word: str) -> str:
            word = word.replace("{task}", str(self._work / "task.json")).replace("{work}", str(self._work))
            return word.replace("{here}", str(self._here))

        given = {name: filled(value) for name, value in self._program.environment.items()}
        environment = {**os.environ, "FEDSCHED_TASK_FILE": filled("{task}"), **given}
        command = [filled(word) for word in self._program.command]
        try:
            return subprocess.run(
                command, cwd=self._work, env=environment, stdin=subprocess.DEVNULL, check=False
            ).returncode
        except OSError as error:
            print(
                f"{command[0]} cannot be started: {error.strerror}. Correct `command` in the component's file."
            )
            raise StepError("its program cannot be started") from None

    def _failure(self, status: int, said: Path) -> str:
        with suppress(OSError):
            if text := said.read_text(errors="replace").strip():
                return text
        if status < 0:
            return f"its program was killed by {signal.strsignal(-status)} (signal {-status})"
        return f"its program exited with status {status}"

    def _collect(self, task: dict[str, Any]) -> None:
        ctx = self._ctx
        for name, file in task["outputs"].items():
            if Path(file).exists():
                with _reading(f"output {name!r}"):
                    ctx.output(name, self._read_table(Path(file)))
        if (file := Path(task["metrics"])).exists():
            with _reading("metrics"):
                written = json.loads(file.read_bytes())
                listed = (
                    [{"name": n, "value": v} for n, v in written.items()]
                    if isinstance(written, dict)
                    else written
                )
                for metric in map(_WrittenMetric.model_validate, listed):
                    ctx.metric(metric.name, metric.value, metric.iteration)
        if (file := Path(task["summary"])).exists():
            with _reading("summary"):
                ctx.summary(json.loads(file.read_bytes()))
        if (file := Path(task["save_model"])).exists():
            ctx.save_model(file.read_bytes())

    def _read_table(self, file: Path) -> pa.Table:
        if self._program.format == "arrow":
            table = read_table(file)
        elif self._program.format == "parquet":
            import pyarrow.parquet

            table = pyarrow.parquet.ParquetFile(file).read()
        else:
            table = self._read_csv(file)
        marks = {mark: name for mark, name in self._marks.items() if name in table.column_names}
        return table.replace_schema_metadata(
            {**marks, _ID_KEY: self._id_among(table.column_names), **(table.schema.metadata or {})}
        )

    def _read_csv(self, file: Path) -> pa.Table:
        """As an upload is read, so that nothing is silently retyped. Its ids may repeat, though."""
        from fedsched.table_files import options, read

        with file.open(newline="", encoding="utf-8-sig") as text:
            rows = csv.reader(text)
            names, empty = next(rows, [""]), next(rows, None) is None
        if empty:
            return pa.table({name: pa.array([], pa.string()) for name in names})
        # What was text in an input stays text, even where the rows that are left all look like numbers.
        texts = tuple(name for name in names if name in (self._id_among(names), *self._text_columns))
        how = options.ReadOptions(
            no_id=True,
            separator=",",
            encoding="utf-8",
            decimal=".",
            skip_lines=0,
            text_columns=texts,
            totals="keep",
        )
        read.store_file(file, file.with_suffix(".read"), how, self._work)
        return read_table(file.with_suffix(".read")).remove_column(0).replace_schema_metadata(None)

    def _id_among(self, names: list[str]) -> str:
        return next((name for name in self._id_columns if name in names), names[0])


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, csv.Error, pa.ArrowException, FedschedError) as error:
        print(f"The program's {what} cannot be read: {error}")
        raise StepError(f"its program's {what} cannot be read") from None
