"""Example inputs for each primitive, and the check of a twin against its definition."""
