import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from layerscope.formats.scratch import remove_leftovers, scratch_folder

from support.programs import run_program, write_program


@pytest.fixture
def temporary(monkeypatch):
    (folder := Path("temporary").absolute()).mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return folder


def test_the_folder_is_removed_by_its_owner_and_not_by_a_forked_child(temporary):
    run_program("""
        import os, sys, tempfile
        from layerscope.formats.scratch import scratch_folder
        with scratch_folder() as folder:
            (folder / "file").touch()
            if not os.fork():
                sys.exit()
            os.wait()
            assert (folder / "file").exists()
        assert tempfile.tempdir is None
    """)
    assert list(temporary.iterdir()) == []


def test_the_next_process_removes_the_folder_of_a_killed_one_and_nothing_else(temporary):
    source = """
        from layerscope.formats.scratch import scratch_folder
        with scratch_folder() as folder:
            (folder / "file").touch()
            print(folder.name, flush=True)
            input()
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, write_program(source)], **pipes) as owner:
        name = owner.stdout.readline().strip()
        remove_leftovers()
        assert list(temporary.iterdir()) == [temporary / name]
        owner.kill()
    kept = {"layerscope-notes", f"layerscope-00000000-{owner.pid}-00000000"}
    for each in kept:
        (temporary / each).mkdir()
    with scratch_folder() as folder:
        assert {each.name for each in temporary.iterdir()} == {folder.name, *kept}
