"""Linear algebra on rows: QR and Gram factors, Lanczos, the Chebyshev filter and CGLS."""
