"""A Flower app that does what its run config's `case` says. It is copied into a package, and never imported here."""

import json
import os
import pickle
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.client import NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.common import ndarrays_to_parameters
from flwr.server import LegacyContext, ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg as OlderFedAvg
from flwr.server.workflow import DefaultWorkflow, SecAggPlusWorkflow
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg


def write(name, value):
    Path(name).write_text(json.dumps(value))


class Older(NumPyClient):
    def __init__(self, site):
        self.site = site

    def fit(self, parameters, config):
        if self.site == config.get("fails"):
            raise ValueError("It fails.")
        return [parameters[0] + self.site], 100, {}

    def evaluate(self, parameters, config):
        return float(parameters[0][0]), 100, {}


def older_client(context):
    return Older(context.node_config["partition-id"]).to_client()


def older_strategy(fails=-1, least=3):
    return OlderFedAvg(
        min_available_clients=least,
        initial_parameters=ndarrays_to_parameters([np.zeros(2)]),
        on_fit_config_fn=lambda _: {"fails": fails},
        evaluate_fn=lambda _, arrays, config: write("weights.json", arrays[0].tolist()),
    )


def dispatch(message, context, call_next):
    """A mod, which counts the messages in the node's state."""
    state = context.state.config_records.setdefault("mod", ConfigRecord({"seen": 0}))
    state["seen"] += 1
    if (case := context.run_config["case"]) in ("older", "secure"):
        return ClientApp(older_client, mods=[secaggplus_mod] if case == "secure" else [])(message, context)
    return call_next(message, context)


client, server = ClientApp(mods=[dispatch]), ServerApp()


@client.evaluate()  # Mods run only for a type that has a function.
@client.query()
def echo(message, context):
    table = context.node_config.get("data-path")
    seen = {
        "run": context.run_config,
        "node": context.node_config,
        "table": table and Path(table).read_text(),
    }
    write(
        "seen.json",
        seen | {"count": context.state["mod"]["seen"], "telemetry": os.environ["FLWR_TELEMETRY_ENABLED"]},
    )
    return Message(message.content, reply_to=message)


@client.train()
def train(message, context):
    if (site := context.node_config["partition-id"]) == 1:
        raise ValueError("Ann Smith's row")
    if site == 2:
        time.sleep(600)
    content = {
        "arrays": ArrayRecord([np.ones(2)]),
        "metrics": MetricRecord({"num-examples": 5, "loss": 0.25}),
    }
    return Message(RecordDict(content), reply_to=message)


def records(grid, context):
    content = {
        "arrays": ArrayRecord([np.arange(6, dtype=np.float16).reshape(2, 3), np.array(7), np.zeros(0)]),
        "metrics": MetricRecord({"whole": -(2**63), "part": 0.1, "several": [1.5, 2.5], "none": []}),
        "config": ConfigRecord(
            {"raw": b"\0\xff", "raws": [b"", b"a"], "text": "é", "yes": [True], "id": 2**64 - 1}
        ),
    }
    for _ in range(2):
        waiting = set(
            grid.push_messages(Message(RecordDict(content), node, "query") for node in grid.get_node_ids())
        )
        while waiting:
            for reply in grid.pull_messages(waiting):
                waiting.remove(reply.metadata.reply_to_message_id)
                assert dict(reply.content) == content
    Path("deep/er").mkdir(parents=True)
    Path("deep/er/large.bin").write_bytes(bytes(range(256)) * 10_000)
    Path("empty").touch()


def failures(grid, context):
    good, bad, slow = grid.get_node_ids()
    ask = lambda *nodes, ttl=None: [Message(RecordDict(), node, "train", ttl=ttl) for node in nodes]  # noqa: E731
    replies = [*grid.send_and_receive(ask(99, bad, good)), *grid.send_and_receive(ask(slow), timeout=0.3)]
    replies += grid.send_and_receive(ask(slow, ttl=0.3))
    write(
        "replies.json",
        [[each.error.code, each.error.reason] if each.has_error() else None for each in replies],
    )


def strategy(grid, context):
    averaging = FedAvg(fraction_evaluate=0, min_available_nodes=context.run_config["least"])
    result = averaging.start(
        grid, ArrayRecord([np.zeros(2)]), 1, evaluate_fn=lambda n, _: MetricRecord({"n": n})
    )
    assert pickle.loads(pickle.dumps(result)).train_metrics_clientapp == {1: MetricRecord({"loss": 0.25})}


def older(grid, context):
    parts = ServerAppComponents(
        strategy=older_strategy(0, context.run_config["least"]), config=ServerConfig(2)
    )
    ServerApp(server_fn=lambda _: parts)(grid, context)


def secure(grid, context):
    workflow = DefaultWorkflow(fit_workflow=SecAggPlusWorkflow(num_shares=3, reconstruction_threshold=2))
    workflow(grid, LegacyContext(context, ServerConfig(1), older_strategy(context.run_config["fails"])))


@server.main()
def main(grid, context):
    globals()[context.run_config["case"]](grid, context)
