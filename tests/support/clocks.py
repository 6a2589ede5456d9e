"""A `sitecustomize` module that sets a server's clock a minute ahead."""

FAST_CLOCK = """
import time
_ns = time.time_ns
time.time_ns = lambda: _ns() + 60 * 10**9
time.time = lambda: time.time_ns() / 1e9
"""
