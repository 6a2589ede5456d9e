"""Averages the sites' networks, scores each round's on points of its own, and writes the last."""

import torch
from flwr.app import ArrayRecord, Context, MetricRecord
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from .task import new_network, points

app = ServerApp()


def score(server_round, arrays):
    network, (x, y) = new_network(), points(0)
    network.load_state_dict(arrays.to_torch_state_dict())
    return MetricRecord({"accuracy": (network(x).argmax(dim=1) == y).float().mean().item()})


@app.main()
def main(grid: Grid, context: Context) -> None:
    torch.manual_seed(0)
    result = FedAvg(fraction_evaluate=0).start(
        grid=grid,
        initial_arrays=ArrayRecord(new_network().state_dict()),
        num_rounds=context.run_config["num-server-rounds"],
        evaluate_fn=score,
    )
    torch.save(result.arrays.to_torch_state_dict(), "network.pt")
