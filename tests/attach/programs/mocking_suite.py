"""A pytest suite whose mocks must see only its own calls."""

import sys
import threading
from unittest import mock

import pytest


def serve():
    from serving import answer, load

    session = load()
    for number in range(3):
        answer(session, number)
    threading.Event().wait(0.3)  # Long enough for a profiler's threads to do their work.


@pytest.fixture(autouse=True)
def _imported():
    import serving  # noqa: F401


@pytest.mark.parametrize(
    "names",
    [
        ["builtins.open", "io.open"],
        ["time.sleep"],
        ["time.time", "time.monotonic", "time.perf_counter"],
        ["os.remove", "os.unlink", "os.mkdir", "os.listdir", "shutil.rmtree"],
        ["subprocess.run", "subprocess.Popen", "pathlib.Path.open", "json.dumps"],
    ],
)
def test_serving_does_not_call(names):
    patches = [mock.patch(name) for name in names]
    mocks = [patch.start() for patch in patches]
    try:
        serve()
    finally:
        for patch in patches:
            patch.stop()
    assert [each.mock_calls for each in mocks] == [[]] * len(names)


if __name__ == "__main__":
    options = ["-qq", "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "-W", "error"]
    sys.exit(pytest.main([__file__, *options]))
