"""The Python SDK: everything that a party's users can ask of its server."""

from fedsched.client.builder import JobBuilder
from fedsched.client.connection import Unreachable
from fedsched.client.job import Job, JobFailed
from fedsched.client.party import Client

__all__ = ["Client", "Job", "JobBuilder", "JobFailed", "Unreachable"]
