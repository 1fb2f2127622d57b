"""The dual problem of the kernel machines, and its solution by projected gradient.

`batches.solve_all` is the way in. The loop over working sets is `solver.descend`, and the loop
within one working set is `projected_gradient.projected_steps`.
"""
