"""Cutting columns into bins, and measuring how well the bins tell the labels apart."""
