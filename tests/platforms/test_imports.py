"""A quick guard for Windows. `make test-platforms` runs the real thing under Wine."""

from support.programs import run_program

_HIDDEN = {
    "os": "fork getuid geteuid getpgid killpg pread posix_spawn register_at_fork sched_getaffinity "
    "sched_setaffinity sysconf uname wait4",
    "select": "poll POLLIN POLLOUT",
    "signal": "SIGALRM SIGCONT SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR1 pthread_sigmask sigtimedwait",
    "socket": "AF_UNIX MSG_NOSIGNAL SO_PEERCRED",
    "time": "clock_gettime clock_gettime_ns CLOCK_MONOTONIC_RAW",
}


def test_every_module_imports_without_what_only_unix_has():
    """Only our modules lose them: each import of ours gets a copy of the module without those names."""
    program = f"""
    import builtins, importlib, importlib.util, pathlib, sys, types
    from unittest.mock import MagicMock

    real_import, hidden = builtins.__import__, {_HIDDEN!r}

    def import_as_on_windows(name, globals=None, *rest, **named):
        if not (globals or {{}}).get("__name__", "").startswith("layerscope"):
            return real_import(name, globals, *rest, **named)
        if name in ("fcntl", "grp", "pwd", "resource", "termios"):
            raise ModuleNotFoundError(name)
        if name == "msvcrt":
            return MagicMock()
        module = real_import(name, globals, *rest, **named)
        if name not in (*hidden, "sys", "ctypes"):
            return module
        lacking = hidden.get(name, "").split()
        names = {{key: value for key, value in vars(module).items() if key not in lacking}}
        added = {{"sys": {{"platform": "win32"}}, "ctypes": {{"WinDLL": MagicMock()}}}}.get(name, {{}})
        return types.SimpleNamespace(**names | added)

    import ctypes.wintypes
    builtins.__import__ = import_as_on_windows
    root = pathlib.Path(importlib.util.find_spec("layerscope").origin).parent
    for path in sorted(root.rglob("*.py")):
        parts = path.relative_to(root.parent).with_suffix("").parts
        if "boot" not in parts:
            importlib.import_module(".".join(parts).removesuffix(".__init__"))
    assert sys.modules["layerscope.platforms"].WINDOWS
    """
    run_program(program)
