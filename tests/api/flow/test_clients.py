"""FATE's own `flow` command and `pipeline` SDK, unmodified."""

import csv
import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from sklearn.metrics import roc_auc_score

from fedsched.cli import fedsched
from fedsched.fate import MODULES
from fedsched.fate.modules import SUPPORTED
from tests.support.network import eventually

pytestmark = pytest.mark.heavy  # Installing FATE's client takes half a minute.

GUEST = "-r guest -p 9999"
SCORED = ["id", "label", "predict_result", "predict_score", "predict_detail", "type"]


def status_of(client, job_id):
    return client.flow(f"job query -j {job_id} {GUEST}")["data"][0]["f_status"]


def succeeds(net, client, job_id):
    job = net[9999].ended(job_id, timeout=150)
    assert (status_of(client, job_id), job["reason"]) == ("success", None)


def rows_in(reply, name):
    with Path(reply["directory"], name).open() as file:
        return list(csv.DictReader(file))


def only_file(folder):
    [file] = folder.iterdir()
    return json.loads(file.read_text())


@pytest.mark.slow
def test_the_quick_start_through_flow(net, fate_client, shared, tmp_path):
    client, jobs = fate_client, shared / "fate/jobs"
    for party, role in ((10000, "host"), (9999, "guest")):
        client.at(net[party])
        conf = json.loads((jobs / f"upload_{role}.json").read_text())
        conf["file"] = str(shared / f"fate/data/breast_hetero_{role}.csv")
        client.flow("data upload --drop -c", client.file(conf))

    conf = json.loads((jobs / "quickstart_conf.json").read_text())
    # These parties have 4 cores, and short keys keep the test quick.
    conf["job_parameters"]["common"]["task_cores"] = 1
    conf["component_parameters"]["common"]["hetero_lr_0"]["encrypt_param"] = {"key_length": 1024}
    made = client.flow("job submit -d", jobs / "quickstart_dsl.json", "-c", client.file(conf))
    succeeds(net, client, job_id := made["jobId"])

    step = f"-j {job_id} {GUEST} -cpn"
    assert "hetero_lr_0" in client.flow(f"component metrics {step} evaluation_0")["data"]["train"]
    figures = client.flow(f"component metric-all {step} evaluation_0")["data"]["train"]["hetero_lr_0"]
    trained = rows_in(client.flow(f"component output-data {step} hetero_lr_0 -o", tmp_path), "train.csv")
    assert (len(trained), list(trained[0])) == (569, SCORED)
    labels, scores = ([float(row[name]) for row in trained] for name in ("label", "predict_score"))
    assert dict(figures["data"])["auc"] == pytest.approx(roc_auc_score(labels, scores))

    model = "--model-id {model_id} --model-version {model_version}"
    deployed = client.flow("model deploy " + model.format(**made["data"]["model_info"]))["data"]
    client.flow(f"model get-predict-conf {model.format(**deployed)} -o", tmp_path / "conf")
    conf = only_file(tmp_path / "conf")
    for role in ("guest", "host"):
        table = {"namespace": "experiment", "name": f"breast_hetero_{role}"}
        conf["component_parameters"]["role"][role]["0"]["reader_0"]["table"] = table
    succeeds(net, client, predicted := client.flow("job submit -c", client.file(conf))["jobId"])
    output = client.flow(f"component output-data -j {predicted} {GUEST} -cpn hetero_lr_0 -o", tmp_path)
    scores = {row["id"]: float(row["predict_score"]) for row in rows_in(output, "train.csv")}
    assert scores == pytest.approx({row["id"]: float(row["predict_score"]) for row in trained})


def small_tables(client, net, namespace):
    """The guest's file, and one without labels. The host's table is uploaded."""
    rows = [(n, n % 2, n % 2 + n % 5 / 3, n % 7 / 7 - n % 2) for n in range(40)]
    files = {
        "host": "id,b\n" + "".join(f"{n},{b}\n" for n, _, _, b in rows[4:]),
        "guest": "id,y,a\n" + "".join(f"{n},{y},{a}\n" for n, y, a, _ in rows),
        "unlabelled": "id,a\n" + "".join(f"{n},{a}\n" for n, _, a, _ in rows[:10]),
    }
    for name, text in files.items():
        (client.folder / f"{name}.csv").write_text(text)
    client.at(net[10000])
    client.flow(
        "data upload -c", client.file({"file": "host.csv", "namespace": namespace, "table_name": "host"})
    )
    return client.at(net[9999])


def test_the_pipeline_sdk_trains_deploys_and_predicts(net, fate_client, tmp_path):
    client = fate_client
    options = small_tables(client, net, "sdk")
    seen = client.python(f"""
        from pipeline.pipeline_cli import cli
        cli.main(["init", *{options!r}.split()], standalone_mode=False)
        from pipeline.backend.config import PipelineConfig
        PipelineConfig._conf = None  # As in the new process that a user would start.
        import os
        from pipeline.backend.pipeline import PipeLine
        from pipeline.component import DataTransform, Evaluation, HeteroLR, Intersection, Reader
        from pipeline.interface import Data

        def reader(name):
            made = Reader(name=name)
            for role, party in (("guest", 9999), ("host", 10000)):
                made.get_party_instance(role, party).component_param(table=dict(namespace="sdk", name=role))
            return made

        uploads = PipeLine().set_initiator("guest", 9999).set_roles(guest=9999)
        for name in ("guest", "unlabelled"):
            uploads.add_upload_data(os.path.abspath(name + ".csv"), name, "sdk")
        uploads.upload(drop=1)

        train = PipeLine().set_initiator("guest", 9999).set_roles(guest=9999, host=10000, arbiter=10001)
        read, prepare, align = reader("reader_0"), DataTransform(name="prepare"), Intersection(name="align")
        prepare.get_party_instance("guest", 9999).component_param(with_label=True)
        learn = HeteroLR(name="lr", max_iter=2, learning_rate=0.3, init_param=dict(init_method="zeros"),
                         encrypt_param=dict(key_length=1024))
        train.add_component(read)
        train.add_component(prepare, data=Data(data=read.output.data))
        train.add_component(align, data=Data(data=prepare.output.data))
        train.add_component(learn, data=Data(train_data=align.output.data))
        train.add_component(Evaluation(name="judge"), data=Data(data=learn.output.data))
        train.compile().fit()

        train.deploy_component([prepare, align, learn])
        predict, again = PipeLine(), reader("reader_1")
        predict.add_component(again)
        predict.add_component(train, data=Data(predict_input={{train.prepare.input.data: again.output.data}}))
        predict.add_component(Evaluation(name="added", pos_label=0), data=Data(data=learn.output.data))
        predict.predict()

        result = dict(
            job=train.get_train_job_id(),
            model=vars(train.get_model_info()),
            summaries={{name: task.get_summary() for name, task in train.get_component().items()}},
            fitted=train.get_component("lr").get_model_param(),
            table=train.get_component("align").get_output_data_table(),
            trained=train.get_component("lr").get_output_data().to_dict("records"),
            predicted=predict.get_component("lr").get_output_data().to_dict("records"),
            added=predict.get_component("added").get_summary(),
        )
    """)
    summaries, first = seen["summaries"], seen["trained"][0]
    assert summaries["align"]["intersect_num"] == len(seen["trained"]) == 36
    assert summaries["lr"]["coef"] == seen["fitted"]["weight"]
    assert (seen["fitted"]["header"], seen["fitted"]["iters"]) == (["a"], 2)
    assert list(first) == SCORED
    assert first["predict_detail"] == {
        "0": 1 - float(first["predict_score"]),
        "1": float(first["predict_score"]),
    }
    assert seen["predicted"] == [row | {"type": "predict"} for row in seen["trained"]]
    trained, added = summaries["judge"]["lr"]["train"], seen["added"]["lr"]["predict"]
    assert added["auc"] == pytest.approx(trained["auc"])
    assert trained["auc"] > 0.9
    zeros = [row["predict_result"] == "0" for row in seen["predicted"] if row["label"] == "0"]
    assert added["recall"] == pytest.approx(sum(zeros) / len(zeros))

    check_what_flow_reads(client, seen, tmp_path)
    check_deploying_through_flow(net, client, seen, tmp_path)


def check_what_flow_reads(client, seen, tmp_path):
    job_id = seen["job"]
    step = f"-j {job_id} {GUEST} -cpn"
    assert client.flow(f"component list -j {job_id}")["data"]["components"] == list(seen["summaries"])
    given = client.flow(f"component parameters {step} lr")["data"]
    assert (given["module"], given["ComponentParam"]["max_iter"], given["ComponentParam"]["alpha"]) == (
        "HeteroLR",
        2,
        1,
    )
    assert client.flow(f"component parameters {step} prepare")["data"]["ComponentParam"]["with_label"] is True
    loss = client.flow(f"component metric-all {step} lr")["data"]["train"]["loss"]
    assert ([point[0] for point in loss["data"]], loss["meta"]["metric_type"]) == ([0, 1], "LOSS")
    assert client.flow(f"component output-model {step} lr")["meta"]["meta_data"]["maxIter"] == 2
    (tmp_path / "summary").mkdir()
    client.flow(f"component get-summary {step} align -o", tmp_path / "summary")
    assert only_file(tmp_path / "summary") == seen["summaries"]["align"]
    assert len(rows_in(client.flow(f"component output-data {step} align -l 5 -o", tmp_path), "data.csv")) == 5
    assert (
        "Did you mean 'align'"
        in client.flow(f"component output-data {step} alig -o", tmp_path, retcode=102)["retmsg"]
    )

    [table] = client.flow(f"component output-data-table {step} align")["data"]
    assert table == seen["table"] | {"data_name": "data"}
    info = client.flow("table info -n {table_namespace} -t {table_name}".format(**table))["data"]
    assert (info["count"], info["schema"]["header"]) == (36, "y,a")
    wanted = {
        "namespace": table["table_namespace"],
        "table_name": table["table_name"],
        "output_path": "out.csv",
    }
    saved = client.flow("data download -c", client.file(wanted))["data"]["output_path"]
    assert len(Path(saved).read_text().splitlines()) == 37


def check_deploying_through_flow(net, client, seen, tmp_path):
    model = "--model-id {model_id} --model-version {model_version}"
    trained = model.format(**seen["model"])
    assert "Did you mean 'lr'" in client.flow(f"model deploy {trained} --cpn-list lrr", retcode=101)["retmsg"]
    listed = model.format(**client.flow(f"model deploy {trained} --cpn-list reader_0,prepare,lr")["data"])
    client.flow(f"model get-predict-dsl {listed} -o", tmp_path / "dsl")
    assert only_file(tmp_path / "dsl")["components"]["lr"]["input"] == {
        "data": {"test_data": ["prepare.data"]},
        "model": ["pipeline.lr.model"],
    }
    [info] = client.flow(f"model get-model-info {listed}")["data"]
    assert info["f_parent_info"]["parent_model_version"] == seen["job"]
    client.flow(f"model deploy {listed}", retcode=101)

    # Every step is deployed, and Evaluation must not mind that there are no labels. The host keeps its table.
    whole = model.format(**client.flow(f"model deploy {trained}")["data"])
    client.flow(f"model get-predict-conf {whole} -o", tmp_path / "conf")
    conf = only_file(tmp_path / "conf")
    assert "name_to_be_filled_0" in client.flow("job submit -c", client.file(conf), retcode=103)["retmsg"]
    table = {"namespace": "sdk", "name": "unlabelled"}
    conf["component_parameters"]["role"] = {"guest": {"0": {"reader_0": {"table": table}}}}
    succeeds(net, client, job_id := client.flow("job submit -c", client.file(conf))["jobId"])
    rows = rows_in(client.flow(f"component output-data -j {job_id} {GUEST} -cpn lr -o", tmp_path), "data.csv")
    assert {(row["id"], row["label"]) for row in rows} == {(str(n), "") for n in range(4, 10)}

    net[9999].api("DELETE", f"/models/{seen['job']}")
    client.flow(f"model get-model-info {whole}", retcode=102)


def test_flow_keeps_tables(net, fate_client):
    client = fate_client
    client.at(net[9999])
    assert client.flow("server versions")["data"]["API"] == "v1"
    (client.folder / "plain.txt").write_text("ann;1;2\nbo;3;4\n")
    conf = client.file(
        {"file": "plain.txt", "namespace": "flow", "table_name": "t+1", "head": 0, "id_delimiter": ";"}
    )
    assert (
        client.flow("job query -j", client.flow("data upload -c", conf)["jobId"])["data"][0]["f_status"]
        == "success"
    )
    assert "--drop" in client.flow("data upload -c", conf, retcode=100)["retmsg"]
    client.flow("data upload --drop -c", conf)
    info = client.flow("table info -n flow -t t+1")["data"]
    assert (info["exist"], info["count"], len(info["schema"]["header"].split(","))) == (1, 2, 2)
    client.flow("table delete -n flow -t t+1")
    client.flow("table delete -n flow -t t+1", retcode=101)
    assert client.flow("table info -n flow -t t+1")["data"]["exist"] == 0
    assert "fedsched table list" in client.flow("data upload-history", retcode=100)["retmsg"]


def test_flow_stops_and_reruns_a_job(net, fate_client, tmp_path):
    client, gate = fate_client, tmp_path / "gate"
    client.at(net[9999])
    net.install(
        "until_there",
        """
        import os, time
        from fedsched import component

        @component("until_there", inputs=["data"], outputs=["data"])
        def until_there(ctx, file: str = "/"):
            print("waiting for it")
            while not os.path.exists(file):
                time.sleep(0.02)
        """,
    )
    first = {"module": "until_there", "output": {"data": ["data"]}}
    dsl = {"components": {"first": first, "second": first | {"input": {"data": {"data": ["first.data"]}}}}}
    conf = {
        "dsl_version": 2,
        "initiator": {"role": "guest", "party_id": 9999},
        "role": {"guest": [9999], "host": [10000]},
        "component_parameters": {"common": {"second": {"file": str(gate)}}},
    }
    job_id = client.flow("job submit -d", client.file(dsl), "-c", client.file(conf))["jobId"]

    def tasks(options=""):
        found = json.loads(client.text(f"task query -j {job_id} {GUEST} {options}")).get("data", [])
        return {task["f_component_name"]: task["f_task_version"] for task in found}

    eventually(lambda: "second" in tasks("-s running"))
    cores = client.flow("resource query")["data"]
    assert cores["computing_engine_resource"]["f_remaining_cores"] == 3
    assert [holder["job_id"] for holder in cores["use_resource_job"]] == [job_id]
    client.flow(f"job rerun -j {job_id}", retcode=103)
    client.flow(f"job stop -j {job_id}")
    assert status_of(client, job_id) == "canceled"

    gate.touch()
    for options, versions in (
        ("", (0, 1)),
        ("", (0, 1)),
        ("--force -cpn second", (0, 2)),
        ("--force", (1, 3)),
    ):
        client.flow(f"job rerun -j {job_id} {options}")
        succeeds(net, client, job_id)
        assert tuple(tasks().values()) == versions

    [newest] = client.flow("job list -l 1")["data"]["jobs"]
    assert (newest["job_id"], newest["party_id"], newest["partners"]) == (job_id, 9999, [10000])
    assert len(client.flow("task list -l 3")["data"]["tasks"]) == 3
    saved = Path(client.flow(f"job config -j {job_id} {GUEST} -o", tmp_path)["directory"])
    assert [json.loads((saved / f"{name}.json").read_text()) for name in ("dsl", "runtime_conf")] == [
        dsl,
        conf,
    ]
    logs = Path(client.flow(f"job log -j {job_id} -o", tmp_path)["directory"])
    assert (logs / "guest/9999/first/INFO.log").read_text().count("waiting for it") == 2
    assert not (logs / "host").exists()
    client.flow("job log -j none -o", tmp_path, retcode=102)


def test_flow_runs_its_toy(net, fate_client):
    fate_client.at(net[9999])
    printed = fate_client.text("test toy -gid 9999 -hid 10000")
    assert "is success" in printed
    assert "The secure sum is 2000." in printed


@pytest.mark.parametrize("module", sorted(MODULES))
def test_every_default_of_the_sdk_is_accepted(net, fate_client, module):
    """The SDK sends what a script names, so a script may name every parameter with its default."""
    defaults = fate_client.python(f"""
        import inspect, pipeline.component
        from pipeline.param.base_param import BaseParam
        from pipeline.param.secure_add_example_param import SecureAddExampleParam

        def plain(param):
            named = [key for base in type(param).__mro__ for key in inspect.signature(base.__init__).parameters]
            public = {{key: value for key, value in vars(param).items() if key in named}}
            return {{key: plain(value) if isinstance(value, BaseParam) else value for key, value in public.items()}}

        kind = getattr(pipeline.component, {module!r}, SecureAddExampleParam)
        result = plain(next(base for base in kind.__mro__ if base.__module__.startswith("pipeline.param"))())
    """)
    net[9999].upload("defaults/t", "id,x\n1,2\n")
    net[10000].upload("defaults/t", "id,x\n1,2\n")
    table = {"table": {"namespace": "defaults", "name": "t"}}
    slots = SUPPORTED[module].inputs
    inputs = {"data": {slots[0]: ["read.data"]}} if slots else {}
    if "isometric_model" in slots:
        inputs["isometric_model"] = ["bin.model"]
    steps = {
        "read": {"module": "Reader", "output": {"data": ["data"]}},
        "bin": {
            "module": "HeteroFeatureBinning",
            "input": {"data": {"data": ["read.data"]}},
            "output": {"model": ["model"]},
        },
        "step": {"module": module, "input": inputs},
    }
    conf = {
        "dsl_version": 2,
        "initiator": {"role": "guest", "party_id": 9999},
        "role": {"guest": [9999], "host": [10000], "arbiter": [10001]},
        "component_parameters": {
            "common": {"read": table, "step": defaults | (table if module == "Reader" else {})}
        },
    }
    assert defaults
    assert net[9999].post("/jobs/validate", dsl={"components": steps}, conf=conf)["valid"]


def test_woe_is_refused_at_submit_for_a_host_only(net):
    for party in (9999, 10000):
        net[party].upload("woe/t", "id,x\n1,2\n")
    steps = {
        "read": {"module": "Reader", "output": {"data": ["data"]}},
        "bin": {"module": "HeteroFeatureBinning", "input": {"data": {"data": ["read.data"]}}},
    }
    read = {"read": {"table": {"namespace": "woe", "name": "t"}}}
    woe = {"bin": {"transform_param": {"transform_type": "woe"}}}

    def validated(**parameters):
        conf = {
            "dsl_version": 2,
            "initiator": {"role": "guest", "party_id": 9999},
            "role": {"guest": [9999], "host": [10000]},
            "component_parameters": parameters,
        }
        return net[9999].request("POST", "/jobs/validate", json={"dsl": {"components": steps}, "conf": conf})

    assert "at party 10000: A host cannot use the woe transform" in validated(common=read | woe).text
    assert validated(common=read, role={"guest": {"0": woe}}).json()["valid"]


def test_a_converted_job_gives_the_same_scores(net, tmp_path):
    net[9999].upload("converted/t", "id,y,a\n" + "".join(f"{n},{n % 2},{n % 2 + n % 5}\n" for n in range(12)))
    net[10000].upload("converted/t", "id,b\n" + "".join(f"{n},{n % 3}\n" for n in range(12)))
    made = {"output": {"data": ["rows"]}}
    steps = {
        "read": {"module": "Reader", **made},
        "prepare": {"module": "DataTransform", "input": {"data": {"data": ["read.rows"]}}, **made},
        "lr": {"module": "HeteroLR", "input": {"data": {"train_data": ["prepare.rows"]}}, **made},
    }
    learning = {"max_iter": 2, "init_param": {"init_method": "zeros"}, "encrypt_param": {"key_length": 1024}}
    conf = {
        "dsl_version": 2,
        "initiator": {"role": "guest", "party_id": 9999},
        "role": {"guest": [9999], "host": [10000], "arbiter": [10001]},
        "component_parameters": {
            "common": {"read": {"table": {"namespace": "converted", "name": "t"}}, "lr": learning},
            "role": {"guest": {"0": {"prepare": {"with_label": True}}}},
        },
    }
    (tmp_path / "dsl.json").write_text(json.dumps({"components": steps}))
    (tmp_path / "conf.json").write_text(json.dumps(conf))
    files = ["-d", str(tmp_path / "dsl.json"), "-c", str(tmp_path / "conf.json")]
    converted = CliRunner().invoke(fedsched, ["job", "convert", *files]).stdout

    def scores(job):
        rows = csv.DictReader(net[9999].output(job["job_id"], "lr").splitlines())
        return [float(row["score"]) for row in rows]

    original = scores(net[9999].run(None, dsl={"components": steps}, conf=conf))
    assert len(set(original)) > 1
    assert scores(net[9999].run(converted)) == pytest.approx(original)
