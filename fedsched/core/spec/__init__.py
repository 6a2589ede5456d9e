"""Defines the job spec, and checks it without a server."""
