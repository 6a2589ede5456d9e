"""The code of the Flower app. It is copied into the app, so it imports nothing of ours."""

import json
import time
from pathlib import Path

from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client, server = ClientApp(), ServerApp()


@client.query()
def nothing(message, context):
    return Message(RecordDict(), reply_to=message)


@server.main()
def rounds(grid, context):
    nodes, interval_s, ends_s = list(grid.get_node_ids()), context.run_config["pull-interval"], []
    for _ in range(context.run_config["rounds"]):
        messages = [Message(RecordDict(), node, "query") for node in nodes]
        replies = exchange(grid, messages, interval_s) if interval_s else grid.send_and_receive(messages)
        errors = [reply.error if reply.has_error() else None for reply in replies]
        if errors != [None] * 3:
            raise RuntimeError(f"The clients answered with the errors {errors}.")
        ends_s.append(time.monotonic())
    (Path.home() / "rounds.json").write_text(json.dumps(ends_s))


def exchange(grid, messages, interval_s):
    """`send_and_receive` sleeps for 3 seconds between pulls, and has no setting for it."""
    awaited, replies = set(grid.push_messages(messages)), []
    while awaited:
        time.sleep(interval_s)
        replies += grid.pull_messages(awaited)
        awaited -= {reply.metadata.reply_to_message_id for reply in replies}
    return replies
