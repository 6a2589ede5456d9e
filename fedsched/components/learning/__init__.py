"""What every learner shares: its inputs and labels, scored rows, metrics, validation and cross-validation."""
