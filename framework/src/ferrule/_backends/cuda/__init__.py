"""The CUDA back end: our own kernels from fatbins, with CuPy to hold memory and launch them."""
