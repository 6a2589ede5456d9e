"""Logistic regression in NumPy, by federated averaging."""
