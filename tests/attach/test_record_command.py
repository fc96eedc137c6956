import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import layerscope as ls
from layerscope.attach.command import program_name

from support.command import cli, cli_process, command_line, refusal
from support.programs import calls, install_toy_engine, record_program, wait_until, write_program

SELF_PORTRAIT = """
    import os, signal, sys, threading
    print(sys.argv, __name__, sys.path, sys.stdin.read(), os.read(int(sys.argv[1]), 9), sys.flags)
    print([signal.getsignal(each) for each in signal.valid_signals()], signal.pthread_sigmask(0, []))
    print("numpy" in sys.modules, getattr(sys.modules.get("sitecustomize"), "MINE", None))
    print(threading.active_count())
    print("its own", file=sys.stderr)
    import layerscope as ls
    with ls.scope("work"):
        sys.exit(42)
"""


@pytest.mark.parametrize("start", [[sys.executable, "app.py"], [sys.executable, "-m", "app"], ["./app"]])
def test_the_program_cannot_tell(start, monkeypatch):
    Path("app").write_text(f"#!{sys.executable}\n{Path(write_program(SELF_PORTRAIT)).read_text()}")
    Path("app").chmod(0o755)
    if "-m" in start:
        Path("custom").mkdir()
        Path("custom/sitecustomize.py").write_text("MINE = True")
        monkeypatch.setenv("PYTHONPATH", "custom", prepend=os.pathsep)

    def run(*prefix):
        with Path("app.py").open() as inherited:
            command = [*prefix, *start, str(inherited.fileno()), "--help", "-o", "a b"]
            options = {
                "input": "typed",
                "pass_fds": [inherited.fileno()],
                "capture_output": True,
                "text": True,
            }
            return subprocess.run(["nohup", *command], **options)

    plain, recorded = run(), run(*command_line("record"))
    assert (recorded.returncode, recorded.stdout) == (42, plain.stdout)
    assert recorded.stderr.startswith("its own\n")
    assert "work" in recorded.stderr
    assert "Saved app.lsc" in recorded.stderr
    assert calls("app.lsc") == {"work": 1}


def test_one_report_covers_children_of_every_kind(monkeypatch):
    install_toy_engine(monkeypatch)
    record_program("""
        import concurrent.futures, multiprocessing, subprocess, sys, layerscope as ls, toy_engine

        def work(name):
            with ls.scope(name):
                toy_engine.Model().run(1)

        if __name__ == "__main__":
            for method in ("fork", "spawn", "forkserver"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    pool.map(work, [method] * 3)
            with concurrent.futures.ProcessPoolExecutor(1) as executor:
                executor.submit(work, "executor")
            subprocess.run([sys.executable, "-c", "import app; app.work('subprocess')"], preexec_fn=int)
    """)
    summary = ls.load("app.lsc").summary()
    assert calls("app.lsc") == {"fork": 3, "spawn": 3, "forkserver": 3, "executor": 1, "subprocess": 1}
    assert [network.layers[0].calls for network in summary.networks] == [1] * 11
    assert summary.complete


def test_a_program_with_a_profile_of_its_own_still_gets_it():
    record_program("""
        import layerscope as ls
        with ls.scope("outside"):
            pass
        with ls.profile("own.lsc"), ls.scope("inside"):
            pass
    """)
    assert (calls("own.lsc"), calls("app.lsc")) == ({"inside": 1}, {"outside": 1, "inside": 1})


def test_the_program_connects_to_the_host_even_from_another_directory():
    source = "import os, layerscope as ls; os.chdir('/'); ls.counter('a').add(); print(os.getpid()); input()"
    with socket.socket(socket.AF_UNIX) as host:
        host.bind("host")
        host.listen()
        host.settimeout(60)
        with recording(source, "--socket", "./host"), host.accept()[0] as connection:
            assert (0x45495434).to_bytes(4, sys.byteorder) in connection.recv(12, socket.MSG_WAITALL)


@contextlib.contextmanager
def recording(source, *options):
    """Yields once the program has printed its pid."""
    command = ["nohup", *command_line("record", *options, "--", sys.executable, "-u", write_program(source))]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes, text=True, start_new_session=True) as process:
        try:
            program = psutil.Process(int(process.stdout.readline()))
            wait_until(lambda: len(psutil.Process(process.pid).children()) == 2)
            yield process, program
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_each_signal_arrives_once_whether_sent_to_us_or_to_the_group():
    source = """
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, wanted := {signal.SIGINT, signal.SIGHUP, signal.SIGTERM})
        print(os.getpid())
        while (number := signal.sigwait(wanted)) != signal.SIGTERM:
            print(number.name)
    """
    with recording(source) as (process, _):
        for send, number in ((os.killpg, signal.SIGINT), (os.kill, signal.SIGHUP), (os.kill, signal.SIGINT)):
            send(process.pid, number)
            assert process.stdout.readline() == f"{number.name}\n"
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)


@pytest.mark.parametrize(("number", "complete"), [(signal.SIGINT, True), (signal.SIGTERM, False)])
def test_a_program_that_dies_by_a_signal_is_reported_and_we_die_by_it_too(number, complete):
    source = """
        import os, signal, time, layerscope as ls
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with ls.scope("work"):
            print(os.getpid())
        time.sleep(100)
    """
    with recording(source) as (process, _):
        wait_until(lambda: calls("app.lsc"))
        os.killpg(process.pid, number)
        assert "Saved app.lsc" in process.stderr.read()
        assert process.wait() == -number
    assert ls.load("app.lsc").summary().complete == complete


def test_killing_us_kills_the_program(monkeypatch):
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    with recording("import os, time; print(os.getpid()); time.sleep(100)") as (process, _):
        process.kill()
        assert process.communicate(timeout=60) == ("", "")


def test_a_full_disk_gives_one_warning():
    result = record_program("import layerscope as ls; ls.counter('a').add(); print('ran')", "-o", "/dev/full")
    assert (result.stdout, result.stderr.count("No space left")) == ("ran\n", 1)


def test_it_says_why_nothing_was_recorded():
    assert "-E, -I and -S" in cli_process("record", "--", sys.executable, "-I", "-c", "").stderr
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    result = cli_process("record", "--", "env", "bare/bin/python", "-c", "print('ran')")
    assert (result.returncode, result.stdout) == (0, "ran\n")
    assert "Install layerscope for that Python" in result.stderr


def test_bad_commands_and_paths_are_refused_before_anything_runs_or_is_replaced():
    Path("kept.lsc").write_text("kept")
    script = write_program("open('ran', 'w')")
    assert "There is no program 'nonesuch'" in refusal("record", "-o", "kept.lsc", "--", "nonesuch")
    assert "Put python before it" in refusal("record", "--", script)
    assert "folder does not exist" in refusal("record", "-o", "no/a.lsc", "--", sys.executable, script)
    assert "is an input" in refusal("record", "-o", script, "--", sys.executable, script)
    assert "seconds" in refusal("record", "--layer-seconds", "inf", "--", sys.executable, script)
    assert sorted(each.name for each in Path.cwd().iterdir()) == ["app.py", "kept.lsc"]
    assert Path("kept.lsc").read_text() == "kept"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("python3.12 -u -W ignore -Xutf8 tools/serve.py x.py", "serve"),
        ("python -m tools.serve x.py", "serve"),
        ("python -umserve", "serve"),
        ("python -c pass", "python"),
        ("python", "python"),
        ("/usr/bin/uvicorn app", "uvicorn"),
    ],
)
def test_the_capture_is_named_after_the_program(command, name):
    assert program_name(command.split()) == name


def test_a_fault_in_the_report_leaves_the_programs_status(monkeypatch):
    monkeypatch.setattr("layerscope.cli.ending.load", lambda path: 1 / 0)
    told = cli("record", "-o", "a.lsc", "--", sys.executable, "-c", "raise SystemExit(42)", status=42).stderr
    assert "ZeroDivisionError" in told
    assert "Saved a.lsc" in told
