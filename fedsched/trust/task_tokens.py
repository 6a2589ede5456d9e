"""A task's credential: its name and an HMAC of that, so every node can check it and nothing is stored."""

import hmac
from dataclasses import dataclass, field

from fedsched.core.tasks import TaskKey

PREFIX = "fst."


@dataclass(frozen=True)
class TaskTokens:
    """Issues and verifies the tokens with which tasks call their own server."""

    party_id: str
    secret: str = field(repr=False)  # The same on every node of the party.
    server_url: str = ""

    def variables(self, key: TaskKey) -> dict[str, str]:
        """What a task finds in its environment."""
        name = f"{PREFIX}{key.job_id}.{key.step}.{key.version}.{key.role}"
        return {
            "FEDSCHED_TASK_URL": f"{self.server_url}/task",
            "FEDSCHED_TASK_TOKEN": f"{name}.{self._mac(name)}",
        }

    def holder(self, token: str) -> TaskKey | None:
        """The task that it was issued to. The caller still has to check that the task is running."""
        name, _, mac = token.rpartition(".")
        if (
            not token.isascii()
            or not name.startswith(PREFIX)
            or not hmac.compare_digest(mac, self._mac(name))
        ):
            return None
        job_id, step, version, role = name.removeprefix(PREFIX).split(".")
        return TaskKey(job_id, step, int(version), role, self.party_id)

    def derive(self, purpose: str) -> str:
        """A secret for another use, which is no token."""
        return self._mac(f"derived {purpose}")

    def _mac(self, name: str) -> str:
        return hmac.digest(self.secret.encode(), f"{self.party_id} {name}".encode(), "sha256").hex()
