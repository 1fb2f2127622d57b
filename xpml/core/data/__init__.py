"""Reading rows: blocks, Dask arrays, frames and sparse input, and their shift and scale."""
