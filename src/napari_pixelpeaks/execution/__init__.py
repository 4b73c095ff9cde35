"""Out-of-core execution: run functions over the tiles of an image that may not fit in memory.

This is the only package that builds dask graphs. It knows nothing about clustering or features.

- `map_reduce` runs a pass over tiles, eagerly or as a lazy dask array. Start there.
- `deferred` describes work that is not a plain pass, and `window_reader` reads sampled windows.
- `tiling` chooses the tiles, and `halo` exchanges their edges.
- `graph` translates deferred values into dask tasks, and `scheduler` runs them with progress
  reports and cancellation.
- `dask_cache` and `label_cache` keep blocks on disk between passes. `temporary_store` holds
  intermediate arrays that cannot be recomputed tile by tile.
"""
