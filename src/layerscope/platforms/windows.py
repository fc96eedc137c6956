"""The few functions of the Windows API that Python does not offer."""

import sys

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import os
    from ctypes import wintypes
    from functools import cache

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateFileW.restype = wintypes.HANDLE

    _kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = wintypes.HANDLE

    _UNIX_EPOCH_TICKS = 116_444_736_000_000_000
    _FILE_APPEND_DATA, _FILE_READ_ATTRIBUTES, _SYNCHRONIZE = 0x4, 0x80, 0x100000
    _SHARE_READ_WRITE_DELETE, _OPEN_EXISTING, _ATTRIBUTE_NORMAL = 0x7, 3, 0x80

    _PROCESS_TERMINATE, _PROCESS_SET_QUOTA = 0x1, 0x100
    _EXTENDED_LIMITS, _KILL_ON_JOB_CLOSE, _SILENT_BREAKAWAY_OK = 9, 0x2000, 0x1000

    class _JobLimits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", wintypes.DWORD),
            ("other_limits", ctypes.c_size_t * 4),
            ("classes", wintypes.DWORD * 2),
            ("io_counters", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t * 4),
        )

    def end_with_us(pid: int) -> None:
        """Have the system end a process, but not its children, when this one ends, however that happens."""
        if process := _kernel.OpenProcess(_PROCESS_TERMINATE | _PROCESS_SET_QUOTA, False, pid):
            _kernel.AssignProcessToJobObject(_job(), wintypes.HANDLE(process))
            _kernel.CloseHandle(wintypes.HANDLE(process))

    @cache
    def _job() -> wintypes.HANDLE:
        job = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        limits = _JobLimits(flags=_KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)
        _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
        return job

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
