"""Runs a Flower app as a component. Only an app's own environment has `flwr`, so only its process imports these."""

import os

# Flower reads this when it is first imported.
os.environ["FLWR_TELEMETRY_ENABLED"] = "0"
