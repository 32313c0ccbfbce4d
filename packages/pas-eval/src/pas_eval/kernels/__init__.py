"""Compiled loops that take and return arrays.

They release the GIL and run on a thread pool, since numba's `prange` fails under fork or under
threads. numba's cache misses an edit to a callee in another file, so no kernel calls a kernel of
another file.
"""
