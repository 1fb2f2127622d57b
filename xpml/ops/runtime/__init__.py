"""How primitives run: their registry, jobs, threads and tiles."""
