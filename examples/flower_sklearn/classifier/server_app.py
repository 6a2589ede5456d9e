"""Averages the sites' classifiers, and writes each round's."""

import numpy as np
from flwr.app import Context
from flwr.common import ndarrays_to_parameters
from flwr.server import ServerAppComponents, ServerConfig
from flwr.server.strategy import FedAvg
from flwr.serverapp import ServerApp


def mean_accuracy(replies):
    total = sum(rows * metrics["accuracy"] for rows, metrics in replies)
    return {"accuracy": total / sum(rows for rows, _ in replies)}


def save(server_round, arrays, config):
    np.savez(f"round-{server_round}.npz", coef=arrays[0], intercept=arrays[1])


def server_fn(context: Context):
    strategy = FedAvg(
        initial_parameters=ndarrays_to_parameters([np.zeros((1, 6)), np.zeros(1)]),
        evaluate_metrics_aggregation_fn=mean_accuracy,
        evaluate_fn=save,
    )
    return ServerAppComponents(
        strategy=strategy, config=ServerConfig(context.run_config["num-server-rounds"])
    )


app = ServerApp(server_fn=server_fn)
