"""Reading rows: blocks, Dask arrays, frames, vectors and sparse input; their shift and scale."""
