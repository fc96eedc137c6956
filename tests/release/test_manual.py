"""The manual's examples run, its commands exist, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys

import click
import pytest

from layerscope.cli import main

from support.manual import blocks, commands
from support.needs import ROOT, need_module
from support.onnx_graphs import small_cnn

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

PROGRAMS = {
    f"{page.stem}-{number}": code
    for page in PAGES
    if page.stem != "tutorial"  # Its script needs a download, so it has a test of its own.
    for number, code in enumerate(blocks(page, "python"), 1)
    if not code.startswith("# Fragment")
}
COMMANDS = [line for page in PAGES for line in commands(page)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_python_example_runs(name, tmp_path):
    need_module("onnxruntime")
    small_cnn()
    assert not re.search(r"layerscope\.(?!protocol\b)\w+[\w.]* import", PROGRAMS[name]), (
        "it must use public names"
    )
    (tmp_path / "example.py").write_text(PROGRAMS[name])
    result = subprocess.run([sys.executable, "example.py"], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_is_accepted(line):
    _, name, *arguments = shlex.split(re.split(r" [|&>]", line)[0], comments=True)
    command = main.get_command(click.Context(main), name)
    assert not command.make_context(name, arguments).args


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []
