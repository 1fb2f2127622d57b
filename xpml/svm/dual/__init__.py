"""The dual problem of the kernel machines, and its solution by projected gradient."""
