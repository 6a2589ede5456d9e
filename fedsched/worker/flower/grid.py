"""The `Grid` that a ServerApp is given, which reaches the clients through the step's messages."""

import copy
import math
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import Any

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.common.serde_utils import metadata_to_proto
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fedsched.core.errors import StepError
from fedsched.worker.flower.messages import CLIENT, INSTRUCTION, REPLY, pack, unpack
from fedsched.worker.task.context import Context

# A receive that does not wait at all would not ask the server for what has arrived.
_PULL_S = 0.002


class StepGrid(Grid):  # type: ignore[misc]
    """Sends instructions and collects replies. Older strategies call it from a thread for each client."""

    def __init__(self, ctx: Context, run_id: int, nodes: Mapping[int, str]) -> None:
        self._ctx = ctx
        self._run = Run.create_empty(run_id)
        self._nodes = nodes
        self._receiving = {node_id: threading.Lock() for node_id in nodes}
        # By message id, until the app has taken the reply. An instruction is kept without its content.
        self._asked: dict[str, Message] = {}
        self._replies: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        return [self._push(message) for message in messages]

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return self._collect(message_ids, _PULL_S)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        """A reply that is not there in time is left out, and dropped if it comes later."""
        message_ids = self.push_messages(messages)
        replies = self._collect(message_ids, math.inf if timeout is None else timeout)
        for message_id in message_ids:
            if asked := self._asked.pop(message_id, None):
                self._ctx.warn(
                    f"The ClientApp at party {self._nodes[asked.metadata.dst_node_id]} missed a time-out."
                )
        return replies

    def end(self) -> None:
        self._ctx.send(INSTRUCTION, None, to=CLIENT)

    def _push(self, message: Message) -> str:
        message_id = vars(message.metadata)["_message_id"] = uuid.uuid4().hex  # It has no setter.
        self._asked[message_id] = Message(content=RecordDict(), metadata=copy.copy(message.metadata))
        if party_id := self._nodes.get(message.metadata.dst_node_id):
            metadata = metadata_to_proto(message.metadata).SerializeToString()
            self._ctx.send(INSTRUCTION, (metadata, pack(message.content)), to=(CLIENT, party_id))
        else:
            self._settle(message_id, Error(ErrorCode.NODE_UNAVAILABLE, "The step has no such node."))
        return message_id

    def _collect(self, message_ids: Iterable[str], timeout_s: float) -> list[Message]:
        """In the order of the job's clients, so that sums of floats come out the same in every run."""
        deadline_s = time.monotonic() + timeout_s
        places = {node_id: place for place, node_id in enumerate(self._nodes)}
        known = [each for each in dict.fromkeys(message_ids) if each in self._asked]
        known.sort(key=lambda each: places.get(self._asked[each].metadata.dst_node_id, -1))
        replies = []
        for message_id in known:
            self._await(message_id, deadline_s)
            if reply := self._replies.pop(message_id, None):
                del self._asked[message_id]
                replies.append(reply)
        return replies

    def _await(self, message_id: str, deadline_s: float) -> None:
        metadata = self._asked[message_id].metadata
        expiry_s = time.monotonic() + metadata.created_at + metadata.ttl - time.time()

        def left_s() -> float:
            return min(max(0.0, min(deadline_s, expiry_s) - time.monotonic()), threading.TIMEOUT_MAX)

        try:
            while message_id not in self._replies:
                if not (lock := self._receiving[metadata.dst_node_id]).acquire(timeout=left_s()):
                    raise TimeoutError
                try:
                    if message_id not in self._replies:
                        self._receive(metadata.dst_node_id, left_s())
                finally:
                    lock.release()
        except TimeoutError:
            if expiry_s <= deadline_s:
                self._settle(
                    message_id, Error(ErrorCode.MESSAGE_UNAVAILABLE, "The message's TTL has run out.")
                )
        except StepError as error:
            self._settle(message_id, Error(ErrorCode.NODE_UNAVAILABLE, str(error)))

    def _receive(self, node_id: int, timeout_s: float) -> None:
        party_id = self._nodes[node_id]
        reply: dict[str, Any] = self._ctx.recv(REPLY, (CLIENT, party_id), timeout_s)[party_id]
        asked = self._asked.get(reply["to"])
        if asked and asked.metadata.dst_node_id == node_id:
            self._settle(
                reply["to"], Error(*reply["error"]) if "error" in reply else unpack(reply["content"])
            )

    def _settle(self, message_id: str, outcome: RecordDict | Error) -> None:
        """The reply's metadata is made here, so no client can speak for another."""
        if not (asked := self._asked.get(message_id)):
            return  # Another thread has just given up on it.
        reply = Message(outcome, reply_to=asked)
        vars(reply.metadata)["_message_id"] = uuid.uuid4().hex
        self._replies.setdefault(message_id, reply)
        if reply.has_error() and (party_id := self._nodes.get(asked.metadata.dst_node_id)):
            self._ctx.warn(f"The ServerApp got an error reply for party {party_id}: {reply.error.reason}")
