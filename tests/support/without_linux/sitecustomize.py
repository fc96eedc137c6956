"""With this folder on PYTHONPATH, Python lacks what it lacks on macOS.

Libraries keep their view of Linux, since their own builds for macOS would work there.
"""

import os
import resource
import signal
import socket
import struct
import sys
import time

import psutil  # noqa: F401 - it reads the calls below as it loads.

_SO_PEERCRED = socket.SO_PEERCRED
for module, names in (
    (os, "sched_getaffinity sched_setaffinity pidfd_open memfd_create"),
    (resource, "RUSAGE_THREAD prlimit"),
    (signal, "sigtimedwait sigwaitinfo"),
    (socket, "SO_PEERCRED MSG_NOSIGNAL"),
    (time, "pthread_getcpuclockid"),
):
    for name in names.split():
        vars(module).pop(name, None)


def _getsockopt(self, level, option, *size, original=socket.socket.getsockopt):
    """LOCAL_PEERCRED and LOCAL_PEERPID, laid out as in macOS's sys/ucred.h."""
    if level != 0:
        return original(self, level, option, *size)
    pid, uid, _ = struct.unpack("iII", original(self, socket.SOL_SOCKET, _SO_PEERCRED, 12))
    return pid if option == 2 else struct.pack("II", 0, uid).ljust(76, b"\0")


def _refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys")):
        frame = sys._getframe(1)
        while frame.f_globals["__name__"] == "pathlib":
            frame = frame.f_back
        if frame.f_globals["__name__"].startswith("layerscope"):
            # `glob` has already seen the folder, and finds it empty only after this error.
            raise (PermissionError if event == "os.scandir" else FileNotFoundError)(2, "No such file")
    elif event in ("socket.bind", "socket.connect") and arguments[1][:1] in (b"\0", "\0"):
        raise OSError(2, "There are no abstract sockets")
    elif event == "os.fork" and "onnxruntime" in sys.modules:
        raise RuntimeError("A fork is unsafe once an engine is loaded")


socket.socket.getsockopt = _getsockopt
sys.addaudithook(_refuse)
