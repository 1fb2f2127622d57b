"""Standard errors, tests and diagnostics of a least squares fit."""
