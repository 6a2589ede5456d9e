"""What linear models share: their optimizers, and training on data that is split by columns or by rows."""
