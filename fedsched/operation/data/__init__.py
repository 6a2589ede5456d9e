"""Stores and deletes users' data: tables, models, pipelines and results."""
