"""The exact nearest-neighbour search, which the clusterings use too."""
