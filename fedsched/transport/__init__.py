"""Carries requests to other parties, nodes and webhooks. It knows nothing of a job's rules."""
