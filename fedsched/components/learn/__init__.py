"""Components that train and evaluate models, and what they share."""
