"""`fedsched job convert`."""

import json

import pytest
from click.testing import CliRunner

from fedsched.cli import fedsched
from fedsched.core.errors import Invalid
from fedsched.core.jobfile.load import load_job
from fedsched.fate import translate
from fedsched.fate.convert import as_yaml, job_file
from fedsched.worker.catalog.discovery import built_in


@pytest.fixture(scope="module")
def components():
    return {name: found.describe("") for name, found in built_in().components.items()}


def meaning(spec, components):
    """All that a job's result depends on, with the components' defaults filled in."""
    called = {}
    for name, step in spec.steps.items():
        info = components.get(step.uses)
        defaults = {p.name: p.default for p in info.parameters} if info else {}
        for role, parties in spec.parties.items():
            for party in parties if info is None or info.roles is None or role in info.roles else ():
                called[name, role, party] = {"need_run": True} | defaults | spec.parameters(name, role, party)
    rest = spec.model_dump(exclude={"steps": {"__all__": {"with_", "at"}}, "reuse": True})
    return json.loads(json.dumps([list(called.items()), rest]))


@pytest.mark.slow
def test_each_of_fates_examples_converts_to_the_same_job_or_is_refused(shared, components):
    converted = 0
    for line in (shared / "fate/examples.jsonl").read_text().splitlines():
        example = json.loads(line)
        try:
            job, _ = job_file(example["dsl"], example["conf"], components)
        except Invalid:
            continue
        draft = load_job(as_yaml(job))
        assert draft.faults == []
        assert meaning(draft.spec, components) == meaning(
            translate(example["dsl"], example["conf"]).spec, components
        )
        converted += 1
    assert converted >= 50


def test_the_file_says_only_what_differs_from_the_defaults(shared):
    jobs = shared / "fate/jobs"
    files = ["-d", jobs / "hetero_lr_dsl.json", "-c", jobs / "hetero_lr_conf.json"]
    printed = CliRunner().invoke(fedsched, ["job", "convert", *map(str, files)]).stdout
    assert "      guest: {table: experiment/breast_hetero_guest}\n" in printed
    assert "    inputs: {train_data: intersection_0.data}\n" in printed
    assert "threshold" not in printed

    files[-1] = jobs / "hetero_lr_predict_conf.json"
    refused = CliRunner().invoke(fedsched, ["job", "convert", *map(str, files)])
    assert (refused.exit_code, refused.stdout, "model predict" in refused.stderr) == (1, "", True)


def test_text_stays_text(components):
    values = {
        "a": "007",
        "b": "true",
        "c": "1e3",
        "d": "x: y, #z\n",
        "e": None,
        "f": 1e-7,
        "g": ["null"],
        "h": "2020-01-01",
    }
    conf = {
        "dsl_version": 2,
        "initiator": {"role": "guest", "party_id": "007"},
        "role": {"guest": ["007"]},
        "component_parameters": {"common": {"own": values}},
    }
    job, _ = job_file({"components": {"own": {"module": "mine"}}}, conf, components)
    spec = load_job(as_yaml(job)).spec
    assert (spec.parties, spec.steps["own"].with_) == ({"guest": ["007"]}, values)
