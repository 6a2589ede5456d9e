"""The Python SDK: everything that a party's users can ask of its server."""

from fedsched.client.connection import Unreachable
from fedsched.client.job import Job
from fedsched.client.party import Client

__all__ = ["Client", "Job", "Unreachable"]
