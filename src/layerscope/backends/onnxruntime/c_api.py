"""The entry point of ONNX Runtime's C API."""

import ctypes
from typing import Any


def api_table(library: str, version: int) -> Any:
    """Load the library, and return its OrtApi: an array of function addresses."""
    get_base, table = ctypes.CDLL(library).OrtGetApiBase, ctypes.POINTER(ctypes.c_void_p)
    get_base.restype = table
    return ctypes.CFUNCTYPE(table, ctypes.c_uint32)(get_base()[0])(version)
