"""Reads Linux's /proc. Functions raise OSError if the process or thread has gone, or there is no /proc."""

from io import FileIO

MINOR_FAULTS, MAJOR_FAULTS, USER_TICKS, SYSTEM_TICKS, RESIDENT_PAGES, LAST_CORE = 7, 9, 11, 12, 21, 36
"""Positions in the result of `stat_fields`."""


def read_file(path: str) -> bytes:
    """FileIO is quicker than pathlib, and still works when a test suite has mocked `open` or `Path`."""
    with FileIO(path) as file:
        return file.read()


def stat_fields(folder: str) -> list[bytes]:
    """The fields of a process's or thread's `stat` file, after the program's name, which may hold spaces."""
    return read_file(f"{folder}/stat").rpartition(b")")[2].split()


def scheduler_times(thread: int | str) -> tuple[int, int]:
    """The nanoseconds for which a thread of this process has run, and for which it has waited for a core."""
    running, waiting, *_ = read_file(f"/proc/self/task/{thread}/schedstat").split()
    return int(running), int(waiting)
