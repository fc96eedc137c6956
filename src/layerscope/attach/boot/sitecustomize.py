"""Run at start-up by every Python that a profiled program starts, since this folder is on its PYTHONPATH.

That Python may be any Python 3, and may lack layerscope.
"""

import os
import sys


def _join_the_profile() -> None:
    folder = os.environ.get("LAYERSCOPE_PROFILE")
    if not folder:
        return
    try:
        from layerscope.attach.agent import join_profile

        join_profile(folder)
    except KeyboardInterrupt:
        # Python calls any exception here a fatal error. End as Ctrl-C would have ended the program.
        import signal

        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    except Exception as error:
        # Do not write to the program's streams. The process that started the profile reports the error.
        try:
            with open(os.path.join(folder, "refusals"), "a") as refusals:  # noqa: PTH118, PTH123
                refusals.write(sys.executable + " (" + ascii(error) + ")\n")
        except OSError:
            return


_here = os.path.dirname(__file__)  # noqa: PTH120
sys.path[:] = [entry for entry in sys.path if entry != _here]
_join_the_profile()

# Make way for the sitecustomize that this one hides. If there is none, `site` expects the ImportError.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
