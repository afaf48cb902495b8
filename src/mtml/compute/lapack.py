"""Cholesky factors, through SciPy's LAPACK but without the GIL, which its Python wrappers hold.

Matrices are C-ordered with their lower triangle in use, which LAPACK sees as an upper one.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy
from scipy.linalg import cython_blas, cython_lapack

from mtml.compute.arrays import Array, blocks

_PREFIXES = {np.dtype(np.float32): "s", np.dtype(np.float64): "d"}
# SciPy says whether these routines take 64-bit integers, in the releases where they can.
_BUILD = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
_INTEGER = np.int64 if _BUILD.get("cython blas ilp64") else np.intc
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def factorize(K: Array) -> Array:
    """Return L with LLᵀ = K, in the lower triangle of K. What lies above it has no meaning."""
    K, failed = np.ascontiguousarray(K), np.zeros(1, _INTEGER)
    if len(K):
        _call("potrf", K.dtype, b"U", len(K), K, len(K), failed)
    if failed[0]:
        raise np.linalg.LinAlgError("The covariance of the rows is not positive definite.")
    return K


def divide(factor: Array, B: Array, transposed: bool = False) -> Array:
    """Return L⁻¹B, or L⁻ᵀB."""
    B = np.array(B, factor.dtype, order="C")
    if B.size:
        (n, m), how, one = B.shape, b"T" if transposed else b"N", np.ones(1, B.dtype)
        _call("trsm", B.dtype, b"R", b"U", how, b"N", m, n, one, factor, n, B, m)
    return B


def inverse_from(factor: Array) -> Array:
    """Return (LLᵀ)⁻¹, in place of the factor."""
    if size := len(factor):
        _call("potri", factor.dtype, b"U", size, factor, size, np.zeros(1, _INTEGER))
    for rows in blocks(size, 1, 128):
        corner = factor[rows, rows]
        np.copyto(corner, corner.T.copy(), where=~np.tri(len(corner), dtype=bool))
        factor[rows, rows.stop :] = factor[rows.stop :, rows].T
    return factor


def invert(K: Array) -> Array:
    """Return a covariance's inverse, from its lower triangle. K is overwritten."""
    return inverse_from(factorize(K))


def subtract_square(K: Array, V: Array) -> None:
    """Take VVᵀ from the lower triangle of a C-ordered K, in place."""
    V, one = np.ascontiguousarray(V, K.dtype), np.ones(1, K.dtype)
    if V.size:
        _call("syrk", K.dtype, b"U", b"T", *V.shape, -one, V, V.shape[1], one, K, len(K))


def _call(name: str, dtype: Any, *arguments: bytes | int | Array) -> None:
    held = [np.array([it], _INTEGER) if isinstance(it, int) else it for it in arguments]
    pointers = (it if isinstance(it, bytes) else it.ctypes.data for it in held)
    _routine(_PREFIXES[dtype] + name, len(held))(*pointers)


@cache
def _routine(name: str, n_arguments: int) -> Callable[..., None]:
    capsule = (cython_lapack.__pyx_capi__ | cython_blas.__pyx_capi__)[name]
    address = _address_of(capsule, _name_of(capsule))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
