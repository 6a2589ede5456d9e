"""FATE Flow's client API under /v1, as an adapter over the operations that /api/v1 uses."""
