"""Every estimator with its defaults, on everyday shapes, beside its peers."""
