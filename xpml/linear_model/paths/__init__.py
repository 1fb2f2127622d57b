"""Ridge regression for any number of penalties, and its leave-one-out, from one factorisation."""
