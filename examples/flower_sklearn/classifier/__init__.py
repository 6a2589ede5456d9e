"""A linear classifier from scikit-learn, as a NumPyClient."""
