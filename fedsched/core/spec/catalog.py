"""Describes a party's components, so that the server need not import them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fedsched.core.terms import Reveal


@dataclass(frozen=True)
class ParameterInfo:
    """Describes one parameter of a component."""

    name: str
    type: str  # As a person reads it: `int`, `str | None`.
    required: bool
    default: Any = None
    is_table: bool = False  # Annotated `TableName`: the task may read the stored table that it names.
    is_key_length: bool = False  # Annotated `KeyLength`: raised to the party's minimum.


@dataclass(frozen=True)
class ComponentInfo:
    """Describes one component: its inputs, outputs, roles and parameters."""

    name: str
    digest: str  # Of the source, so that a change of code is noticed.
    doc: str = ""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    roles: tuple[str, ...] | None = None  # None: any role.
    parameters: tuple[ParameterInfo, ...] = ()
    # Parameters that must have one value in all of a step's tasks.
    agree: tuple[str, ...] = ()
    # Pairs of roles that exchange messages; `*` is any role. None: not declared.
    talks: tuple[tuple[str, str], ...] | None = None
    # Inputs that a step must be given, and roles that it cannot do without.
    required_inputs: tuple[str, ...] = ()
    required_roles: tuple[str, ...] = ()
    # Roles in which a step can go on with fewer parties, under a job's quorum.
    optional: tuple[str, ...] = ()
    # False for a step that only shapes or judges training, which a prediction leaves out.
    in_prediction: bool = True
    # Roles whose values are revealed only as their sum, which hides nothing between two parties.
    sums_over: tuple[str, ...] = ()
    # By role, or `*` for any, what it learns from the other parties. None: not declared.
    reveals: dict[str, tuple[Reveal, ...]] | None = None
    # Parameters that say how a table is parsed. A partner may set them only where `rows` is allowed.
    owner_sets: tuple[str, ...] = ()
    # Globs of the summary's keys and the metrics' names that `--show` gives under any terms. None: all.
    shows: tuple[str, ...] | None = None
    # The roles that run a step which names none, if the job has any of them.
    default_roles: tuple[str, ...] = ()
    # It takes the parameter `pooled`, with which the guest exchanges messages with the other roles in training.
    pools: bool = False
    # Its parties hold different rows of the same columns, so the steps that prepare those rows are pooled.
    same_columns: bool = False
    # Each party that saves its model holds all of it, and predicts without the others.
    predicts_alone: bool = False
    package: str = ""  # The package that it comes from, if any. `digest` is then the package's.

    @property
    def reference(self) -> str:
        """What an engine finds it by. Versions of a package stand side by side."""
        return f"{self.name}@{self.digest}" if self.package else self.name


@dataclass(frozen=True)
class Catalog:
    """Lists a party's components, and the files that failed to load."""

    components: dict[str, ComponentInfo] = field(default_factory=dict)
    # File or entry point to why it could not be loaded. For this party's users only.
    broken: dict[str, str] = field(default_factory=dict)
    # The components of every installed version of a package, by `reference`. It follows what other nodes add.
    versions: Mapping[str, ComponentInfo] = field(default_factory=dict)
    # By digest, the names of packages that are offered and not yet accepted.
    offered: dict[str, str] = field(default_factory=dict)

    def pinned(self, packages: Mapping[str, str]) -> Mapping[str, ComponentInfo]:
        """The components, in the versions that a job's `packages` name if those are installed."""
        found = {
            name: info for name, digest in packages.items() if (info := self.versions.get(f"{name}@{digest}"))
        }
        return self.components | found if found else self.components


@dataclass(frozen=True)
class ParameterFault:
    """Says why a component rejects a parameter. The text may go to the job's initiator."""

    path: tuple[str | int, ...]  # Into the parameters; empty if it concerns them as a whole.
    message: str
    hint: str = ""
