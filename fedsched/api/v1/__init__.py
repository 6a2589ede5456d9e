"""/api/v1: what this party's users call."""
