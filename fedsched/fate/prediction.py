"""Reads FATE's predict conf, and names models as FATE does."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fedsched.core.jobfile.documents import read_document
from fedsched.core.spec.faults import Fault, refusal
from fedsched.fate.conf import COMMON_SETTINGS, Conf, Layer
from fedsched.fate.modules.tables import READER
from fedsched.fate.rules import Given


@dataclass(frozen=True)
class Prediction:
    """Holds what a predict conf asks for: the model, the parties and their tables."""

    model_id: str
    model_version: str
    parties: dict[str, list[str]]
    initiator: str
    tables: dict[str, dict[str, str]]  # Step to ROLE:PARTY to NAMESPACE/NAME.
    users: dict[str, str] = field(default_factory=dict)
    notes: list[Fault] = field(default_factory=list)
    # By step, the notes on its other parameters, which count only in a step that the model did not fit.
    overruled: dict[str, list[Fault]] = field(default_factory=dict)
    conf: Mapping[str, Any] = field(default_factory=dict)
    conf_file: str = "conf"

    def notes_but_for(self, steps: Collection[str]) -> list[Fault]:
        return self.notes + [
            note for step, notes in self.overruled.items() if step not in steps for note in notes
        ]


def model_id(parties: Mapping[str, Sequence[str]]) -> str:
    """Such as `arbiter-9999#guest-10000#host-9999#model`. Numeric ids are in numeric order, as in FATE."""
    roles = (
        f"{role}-{'_'.join(sorted(set(parties[role]), key=lambda party: (len(party), party)))}"
        for role in sorted(parties)
    )
    return "#".join([*roles, "model"])


def read_prediction(conf: str | Mapping[str, Any], conf_file: str = "conf") -> Prediction | None:
    """None unless the conf's `job_type` is `predict`. Raises `Invalid` with a predict conf's faults."""
    document = read_document(conf, conf_file)
    job_type = document.value
    for key in (*COMMON_SETTINGS, "job_type"):
        job_type = job_type.get(key) if isinstance(job_type, dict) else None
    if job_type != "predict":
        return None

    reading = Conf(document)
    settings = reading.settings
    what = "the id of a trained model, as `fedsched model list` shows it"
    model = reading.text((*COMMON_SETTINGS, "model_id"), settings.get("model_id"), what, ".{1,4096}")
    version = reading.id((*COMMON_SETTINGS, "model_version"), settings.get("model_version"), "a training job")
    for key in settings:
        if key not in ("job_type", "model_id", "model_version"):
            reading.note((*COMMON_SETTINGS, key), f"{key} has no effect in a prediction.")
    tables = {step: found for step, layers in reading.steps.items() if (found := _tables(reading, layers))}
    if reading.faults or not (model and version and reading.initiator):
        raise refusal(reading.faults)
    overruled = {
        step: notes for step, layers in reading.steps.items() if (notes := _overruled(reading, layers))
    }
    return Prediction(
        model,
        version,
        reading.role,
        reading.initiator,
        tables,
        reading.users,
        reading.notes,
        overruled,
        document.value,
        conf_file,
    )


def _overruled(conf: Conf, layers: list[Layer]) -> list[Fault]:
    message = "This has no effect: a prediction uses the parameters that the model was fitted with."
    paths = [(*layer.path, key) for layer in layers for key in layer.values if key != "table"]
    return [conf.document.fault(path, message) for path in paths[:20]]


def _tables(conf: Conf, layers: list[Layer]) -> dict[str, str]:
    naming = [Layer(x.path, x.seats, {"table": x.values["table"]}) for x in layers if "table" in x.values]
    tables = {}
    for seat in conf.seats if naming else ():
        native = Given(READER, [layer for layer in naming if layer.covers(seat)], conf).translate()
        if seat[0] in READER.roles and "table" in native:
            tables[":".join(seat)] = native["table"]
    return tables
