"""The few functions of the Windows API that Python does not offer."""

import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import os
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = wintypes.HANDLE

    _UNIX_EPOCH_TICKS = 116_444_736_000_000_000
    _FILE_APPEND_DATA, _FILE_READ_ATTRIBUTES, _SYNCHRONIZE = 0x4, 0x80, 0x100000
    _SHARE_READ_WRITE_DELETE, _OPEN_EXISTING, _ATTRIBUTE_NORMAL = 0x7, 3, 0x80

    def precise_time_ns() -> int:
        ticks = ctypes.c_uint64()
        _kernel.GetSystemTimePreciseAsFileTime(ctypes.byref(ticks))
        return (ticks.value - _UNIX_EPOCH_TICKS) * 100

    def open_to_append(path: str) -> int:
        """The C library's O_APPEND seeks and then writes, so two processes can overwrite each other.

        A handle that may only append has no such race. It also lets the file be renamed or removed.
        """
        access = _FILE_APPEND_DATA | _FILE_READ_ATTRIBUTES | _SYNCHRONIZE
        handle = _kernel.CreateFileW(
            path, access, _SHARE_READ_WRITE_DELETE, None, _OPEN_EXISTING, _ATTRIBUTE_NORMAL, None
        )
        if handle == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_WRONLY | os.O_NOINHERIT)
