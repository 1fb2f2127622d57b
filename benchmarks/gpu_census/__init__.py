"""Every estimator on a GPU: counts and an estimate under the mock, and real times on a card."""
