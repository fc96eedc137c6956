import os
import signal
from pathlib import Path

import pytest

import layerscope as ls

from support.programs import calls, install_toy_engine, run_program


@pytest.mark.parametrize(
    ("ending", "status"), [("os.kill(os.getpid(), 9)", -signal.SIGKILL), ("os._exit(4)", 4)]
)
def test_everything_is_written_as_the_program_goes(ending, status, monkeypatch):
    install_toy_engine(monkeypatch)
    monkeypatch.setenv("TMPDIR", str(Path.cwd()))
    # How soon it is written is measured by benchmarks/bench_record.py.
    source = f"""
        import os, time, layerscope as ls, toy_engine
        model, items = toy_engine.Model(), ls.counter("Items")
        with ls.profile("p.lsc", layer_seconds=0.1):
            for _ in range(20):
                with ls.scope("work"):
                    items.add(2), model.run(1)
            for _ in range(1000):
                time.sleep(0.05)
                seen = ls.load("p.lsc").summary()
                if any(network.layers[0].calls for network in seen.networks):
                    break
            while 40 not in [each.total for each in ls.load("p.lsc").summary().counters]:
                time.sleep(0.05)
            {ending}
    """
    run_program(source, status)
    summary = ls.load("p.lsc").summary()
    assert calls("p.lsc") == {"work": 20}
    assert [each.total for each in summary.counters if each.name == "Items"] == [40]
    (network,) = summary.networks
    assert network.inferences == 20
    assert network.layers[0].calls == network.profiled_inferences > 0
    assert not summary.complete
    assert "Incomplete" in str(summary).splitlines()[0]


def test_a_full_device_gives_one_warning_and_the_program_goes_on(caplog):
    with ls.profile("/dev/full"), ls.scope("work"):
        pass
    assert [
        each.getMessage().count("No space left") for each in caplog.records if "full" in each.getMessage()
    ] == [1]


def test_a_file_that_fills_up_accounts_for_every_scope():
    result = run_program("""
        import os, resource, layerscope as ls
        from layerscope.attach.agent import current_agent
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        with ls.profile("p.lsc", stack_rate=0) as profile:
            current_agent().part.runtime.configure(counters=False)
            for batch in range(10):
                for _ in range(10_000):
                    with ls.scope("work"):
                        pass
                current_agent().part.runtime.service.flush()
                if batch == 0:
                    # The next write is cut short, however well this machine's timestamps compress.
                    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("p.lsc") + 10, most))
            resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        print("went on")
    """)
    summary = ls.load("p.lsc").summary()
    assert (result.stdout, result.stderr.count("The profile stops here")) == ("went on\n", 1)
    assert not summary.complete
    assert (summary.scopes[0].calls, summary.lost_events) == (10_000, 90_000)


def test_a_profile_removes_the_folder_of_a_killed_one_but_not_of_one_that_runs(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    environment = os.environ | {"TMPDIR": str(temporary)}
    killed = """
        import os, layerscope as ls
        with ls.profile("killed.lsc"):
            os.kill(os.getpid(), 9)
    """
    run_program(killed, status=-9, env=environment)
    assert len(list(temporary.iterdir())) == 1
    daemon = """
        import os, subprocess, sys, layerscope as ls
        outside = dict(os.environ)
        with ls.profile("daemon.lsc"):
            os.closerange(3, 100)
            other = "import layerscope as ls\\nwith ls.profile('other.lsc'): pass"
            subprocess.run([sys.executable, "-c", other], env=outside, check=True)
            assert os.listdir(outside["TMPDIR"]) == [os.path.basename(os.environ["LAYERSCOPE_PROFILE"])]
    """
    run_program(daemon, env=environment)
    assert list(temporary.iterdir()) == []
