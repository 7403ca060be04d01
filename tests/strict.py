"""`jit` for the tests of kernels, which NumPy must not pass in their place."""

import functools

import sketch as sk

strict_jit = functools.partial(sk.jit, strict=True)
