"""Reads FATE's conf: the parties, the job's settings, and the parameters given for each step."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from fedsched.core.errors import suggest
from fedsched.core.jobfile.documents import Document
from fedsched.core.jobfile.reading import Reading
from fedsched.core.jobfile.schema import Shape, keys_of
from fedsched.core.spec.faults import KeyPath, refusal
from fedsched.core.spec.graph import check_size
from fedsched.core.spec.spec import JobSpec, User
from fedsched.core.spec.values import describe

Seat = tuple[str, str]  # A role and a party.

COMMON_SETTINGS = ("job_parameters", "common")
ENGINE_NOTE = "This only tunes FATE's engines, and has no effect here."

_USER = Shape(User)
_SECTIONS = ("dsl_version", "initiator", "role", "job_parameters", "component_parameters", "provider", "user")
_JOB_SETTINGS = (
    *("job_type", "task_cores", "task_parallelism", "timeout", "auto_retries", "auto_retry_delay"),
    *("federated_status_collect_type", "inheritance_info", "model_id", "model_version", "user"),
)
_ENGINE_SETTINGS = (
    *("computing_partitions", "federated_mode", "eggroll_run", "spark_run", "rabbitmq_run", "pulsar_run"),
    *("task_conf", "computing_engine", "federation_engine", "storage_engine", "engines_address", "roles"),
    *("adaptation_parameters", "role_parameters", "assistant_role", "federation_info", "map_table_name"),
    *("federated_data_exchange_type", "map_namespace", "dsl_version", "backend", "work_mode"),
)
_DEFAULTS = (
    *(("job_type", "train"), ("federated_mode", "MULTIPLE"), ("federated_status_collect_type", "PUSH")),
    *(("timeout", 259200), ("auto_retries", 0), ("auto_retry_delay", 1), ("task_parallelism", 1)),
    *(("dsl_version", 2), ("dsl_version", "2")),
)


@dataclass(frozen=True)
class Layer:
    """Holds one block of values in the conf, and the seats that it applies to. Later layers win."""

    path: KeyPath
    seats: frozenset[Seat] | None  # None: common to all.
    values: dict[str, Any]

    def covers(self, seat: Seat) -> bool:
        return self.seats is None or seat in self.seats


class Conf(Reading):
    """Reads a conf, and collects its faults and notes."""

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        what = "a conf with the keys `dsl_version`, `initiator` and `role`"
        if not (root := self.mapping((), document.value, what, required=True)):
            raise refusal(self.faults)
        if "components" in root and "role" not in root:
            self.fault((), "This is a DSL, not a conf.", "Give the DSL with -d and the conf with -c.")
            raise refusal(self.faults)
        self._root = self.keys((), root, _SECTIONS)
        self.role: dict[str, list[str]] = (
            self.read(("role",), self._root.get("role"), keys_of(JobSpec)["parties"]) or {}
        )
        if too_large := check_size(self.role, 0):
            raise refusal(self.faults + [document.place(fault, ("role",)) for fault in too_large])
        self.seats = [(role, party) for role, parties in self.role.items() for party in parties]
        self.initiator = self._initiator()
        self.users: dict[str, str] = {}
        self._read_user(("user",), self._root.get("user"), None)
        # The common job parameters that mean something here and differ from FATE's defaults.
        self.settings: dict[str, Any] = {}
        self._read_settings()
        self.steps: dict[str, list[Layer]] = {}
        for layer in self._layers("component_parameters"):
            self._read_steps(layer)
        if self._root.get("provider"):
            self.note(("provider",), "There are no providers here: each party runs the components it has.")

    def check_version(self) -> None:
        version = self._root.get("dsl_version")
        if version is None:
            self.fault(
                ("dsl_version",),
                "The conf has no `dsl_version` at its top level.",
                'Put "dsl_version": 2 beside "initiator" and "role"; it counts nowhere else.',
            )
        elif version not in (2, "2"):
            self.expected(("dsl_version",), version, "2, the only version of FATE's DSL that is read")

    def _initiator(self) -> str | None:
        path = ("initiator",)
        what = 'the submitting party, such as {"role": "guest", "party_id": 9999}'
        if not (section := self.mapping(path, self._root.get("initiator"), what, required=True)):
            return None
        section = self.keys(path, section, ("role", "party_id"))
        role = self.name((*path, "role"), section.get("role"), "a role")
        party = self.id((*path, "party_id"), section.get("party_id"))
        if role and party and self.role and (role, party) not in self.seats:
            message = f"The initiator is {role} {party}, but `role` does not list that party as {role}."
            self.fault(path, message, "Make the two agree.")
        return party

    def _layers(self, name: str) -> Iterator[Layer]:
        section = self.mapping((name,), self._root.get(name), "a mapping with the keys `common` and `role`")
        for key in section:
            if key not in ("common", "role"):
                elsewhere = f"Put it under {name}.common, or under {name}.role.ROLE.POSITION."
                hint = suggest(key, ("common", "role"), otherwise=elsewhere)
                if key == "dsl_version":
                    hint = "It belongs at the top level of the conf."
                self.fault((name, key), f"{describe(key)} is not a key here.", hint)
        path: KeyPath = (name, "common")
        yield Layer(path, None, self.mapping(path, section.get("common"), "a mapping"))
        for role, selectors in self.mapping(
            (name, "role"), section.get("role"), "a mapping of roles"
        ).items():
            path = (name, "role", role)
            if role not in self.role:
                if self.role and selectors:
                    report = self.note if role in ("guest", "host", "arbiter", "local") else self.fault
                    message = f"The job has no role {describe(role)}, so these values have no effect."
                    report(path, message, suggest(role, self.role, "roles"))
                continue
            for selector, values in self.mapping(path, selectors, 'a mapping such as {"0": {...}}').items():
                here = (*path, selector)
                if seats := self._select(here, role, selector):
                    yield Layer(here, seats, self.mapping(here, values, "a mapping"))

    def _select(self, path: KeyPath, role: str, selector: str) -> frozenset[Seat]:
        parties = self.role[role]
        if selector == "all":
            return frozenset((role, party) for party in parties)
        hint = f'Select by position in role.{role}, counting from 0: "0", "0|1" or "all".'
        if not re.fullmatch(r" *[0-9]{1,9} *(\| *[0-9]{1,9} *)*", selector):
            # FATE passes over these too, and its own toy job has one.
            self.note(path, f"{describe(selector)} selects no party, so these values have no effect.", hint)
            return frozenset()
        positions = [int(part) for part in selector.split("|")]
        if max(positions) >= len(parties):
            report = self.fault if selector in parties else self.note
            report(path, f"There is no {role} at position {max(positions)}, so none gets these values.", hint)
        return frozenset((role, parties[n]) for n in positions if n < len(parties))

    def _read_settings(self) -> None:
        per_party = []
        for layer in self._layers("job_parameters"):
            for key, value in layer.values.items():
                path = (*layer.path, key)
                if key not in _JOB_SETTINGS + _ENGINE_SETTINGS:
                    self.unknown_key(path, _JOB_SETTINGS + _ENGINE_SETTINGS)
                elif value in (None, "", {}, []):
                    continue
                elif key == "user":
                    self._read_user(path, value, layer.seats)
                elif key in _ENGINE_SETTINGS:
                    if (key, value) not in _DEFAULTS:
                        self.note(path, ENGINE_NOTE)
                elif layer.seats is not None:
                    per_party.append((path, key, value))
                elif (key, value) not in _DEFAULTS:
                    self.settings[key] = value
        for path, key, value in per_party:
            if self.settings.get(key, dict(_DEFAULTS).get(key)) != value:
                message = f"{key!r} holds for the whole job, so a value for one party has no effect."
                self.note(path, message, "Set it under job_parameters.common.")

    def _read_user(self, path: KeyPath, value: Any, seats: frozenset[Seat] | None) -> None:
        """One name for the selected parties, or FATE's map of role to party to name."""
        given: list[tuple[KeyPath, str | None, Any]] = []
        if isinstance(value, dict):
            for role, users in value.items():
                for key, user in self.mapping((*path, role), users, "a mapping of parties to users").items():
                    given.append(((*path, role, key), self.id((*path, role, key), key), user))
        elif value is not None:
            given = [(path, party, value) for _, party in sorted(seats or self.seats)]
        for here, party, written in given:
            if party and (user := self.read(here, written, _USER)):
                if seats is not None and self.users.get(party, user) != user:
                    self.note(here, f"A party has one user: this replaces the one given before for {party}.")
                self.users[party] = user

    def _read_steps(self, layer: Layer) -> None:
        for step, values in layer.values.items():
            path = (*layer.path, step)
            if step in _JOB_SETTINGS + _ENGINE_SETTINGS and not isinstance(values, dict):
                self.note(path, "A job's setting has no effect here.", "Set it under job_parameters.common.")
            elif values := self.mapping(path, values, "a mapping of one step's parameters"):
                self.steps.setdefault(step, []).append(Layer(path, layer.seats, values))
