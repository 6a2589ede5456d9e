"""A researcher's own model, a small neural network, trained by federated averaging.

Each hospital's admin reviews this file and puts it in the party's components/ folder. No table leaves a
hospital, but the coordinator sees each one's exact weights and row count in every round, so it needs `rows`.
"""

import numpy as np

from fedsched import Context, Reveal, TableName, component

HIDDEN = 8


def forward(weights, x):
    hidden = np.tanh(x @ weights["inner"])
    return hidden, 1 / (1 + np.exp(-hidden @ weights["outer"]))


def train_locally(weights, x, y, steps=10, rate=0.3):
    for _ in range(steps):
        hidden, chance = forward(weights, x)
        error = (chance - y) / len(y)
        inner = x.T @ (np.outer(error, weights["outer"]) * (1 - hidden**2))
        weights = {
            "inner": weights["inner"] - rate * inner,
            "outer": weights["outer"] - rate * hidden.T @ error,
        }
    return weights


@component(
    "federated_averaging",
    roles=["hospital", "arbiter"],
    agree=["rounds"],
    talks=[("hospital", "arbiter")],
    reveals={"*": Reveal("rows", "exact updates, from which rows can be worked out", of=("hospital",))},
)
def federated_averaging(
    ctx: Context, table: TableName | None = None, label: str = "y", rounds: int = 20
) -> None:
    """Trains a network on every hospital's rows. After a crash it goes on from the last round."""
    done, weights = ctx.resume() or (0, None)
    print(f"Starting after round {done}.")
    if ctx.role == "hospital":
        rows = ctx.table(table)
        y = rows[label].to_numpy()
        x = np.column_stack([rows[name].to_numpy() for name in rows.column_names[1:] if name != label])
        if weights is None:
            chance = np.random.default_rng(0)  # Every hospital starts from the same point.
            weights = {
                "inner": chance.normal(0, 0.1, (x.shape[1], HIDDEN)),
                "outer": chance.normal(0, 0.1, HIDDEN),
            }

    for number in range(done + 1, rounds + 1):
        if ctx.role == "hospital":
            ctx.send("update", {"rows": len(y), **train_locally(weights, x, y)}, to="arbiter")
            (weights,) = ctx.recv("average", source="arbiter").values()
            ctx.metric("accuracy", np.mean((forward(weights, x)[1] > 0.5) == y), iteration=number)
        else:
            updates = list(ctx.recv("update", source="hospital").values())
            shares = [update["rows"] for update in updates]
            weights = {
                part: np.average([u[part] for u in updates], axis=0, weights=shares)
                for part in ("inner", "outer")
            }
            ctx.send("average", weights, to="hospital")
        ctx.checkpoint(number, weights)
        ctx.progress(number / rounds)
    ctx.save_model(weights)
