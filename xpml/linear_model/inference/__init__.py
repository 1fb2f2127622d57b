"""Standard errors, tests and diagnostics of a least squares fit.

`statistics.infer` is the way in. The algebra is done on the effects, which are the coefficients of
the orthonormal columns of `Solution.whiten`, so that units and offsets cost no digits.
"""
