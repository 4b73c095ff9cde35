"""Numerical building blocks that operate on plain arrays and know nothing of images or models.

A *kernel* is a function that numba compiles. To read or write one, start with these modules:

- `jit`: the decorators that compile and cache kernels.
- `simd`: the vector type and the operations that kernels use to process 32 pixels at once.
- `buffers`: the memory layouts and padding that those operations require.

`pixel_loads`, `planes` and `convolution` build on them to read and filter raw pixels. Only
`codegen` and `pixel_loads` emit LLVM IR. `blas`, `hashing`, `quantiles` and `subsampling` hold
small deterministic helpers.
"""
