"""The steps of Newton's method for linear SVMs: the loss, the linear system and the line search."""
