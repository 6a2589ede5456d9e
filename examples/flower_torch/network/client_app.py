"""Trains the network on one site's points."""

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from .task import new_network, points

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    network = new_network()
    network.load_state_dict(message.content["arrays"].to_torch_state_dict())
    x, y = points(1 + context.node_config["partition-id"])
    optimizer = torch.optim.SGD(network.parameters(), lr=context.run_config["learning-rate"])
    for _ in range(context.run_config["local-epochs"]):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network(x), y)
        loss.backward()
        optimizer.step()
    metrics = MetricRecord({"loss": loss.item(), "num-examples": len(y)})
    return Message(
        RecordDict({"arrays": ArrayRecord(network.state_dict()), "metrics": metrics}), reply_to=message
    )
