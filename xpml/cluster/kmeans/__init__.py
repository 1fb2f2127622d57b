"""K-means: Lloyd's and Hartigan's iterations, mini-batches and bisecting."""
