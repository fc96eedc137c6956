"""What `layerscope record` does for the native processes of its program."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from layerscope.armnn.client.connect import Connect
from layerscope.attach.control_folder import ControlFolder
from layerscope.attach.native.preload import find_shim, shim_environment
from layerscope.attach.native.reader import NativeReader
from layerscope.engine.schedule import LayerSchedule


class NativeRecording(NamedTuple):
    variables: dict[str, str]
    """To add to the program's environment."""
    reader: NativeReader | None

    @property
    def met_an_engine(self) -> bool:
        return self.reader is not None and self.reader.met_an_engine


@contextmanager
def recording_native(
    control: ControlFolder, capture: Path, schedule: LayerSchedule, connect: Connect | None
) -> Iterator[NativeRecording]:
    if not (shim := find_shim()):
        yield NativeRecording({}, None)
        return
    folder = control.native_folder
    with closing(NativeReader(folder, capture, connect, control.own_part)) as reader:
        yield NativeRecording(shim_environment(shim, folder, schedule), reader)
