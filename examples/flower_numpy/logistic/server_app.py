"""Averages the sites' weights, and writes them and the time at which each round ended."""

import json
import time
from pathlib import Path

import numpy as np
from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config, ends_s = context.run_config, []
    weights = np.random.default_rng(config["seed"]).normal(0, 0.1, len(config["features"].split(",")) + 1)
    result = FedAvg().start(
        grid=grid,
        initial_arrays=ArrayRecord([weights]),
        num_rounds=config["num-server-rounds"],
        evaluate_fn=lambda server_round, arrays: ends_s.append(time.monotonic()),
    )
    (weights,) = result.arrays.to_numpy_ndarrays()
    Path("weights.json").write_text(json.dumps(weights.tolist()))
    Path("rounds.json").write_text(json.dumps([end_s - ends_s[0] for end_s in ends_s[1:]]))
