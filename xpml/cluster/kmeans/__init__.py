"""K-means: Lloyd's iteration, mini-batches and bisecting."""
