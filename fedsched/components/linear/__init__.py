"""What linear models share: their optimizers, and training where each party holds some of the columns."""
