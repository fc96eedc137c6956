import os
from pathlib import Path

import pytest

from layerscope.formats.descriptor import Descriptor


@pytest.mark.parametrize("theirs", ["ours", "another"])
def test_a_reused_number_is_neither_used_nor_closed_even_for_the_same_file(theirs):
    descriptor = Descriptor(os.open("ours", os.O_WRONLY | os.O_CREAT))
    with Path(theirs).open("w") as file:
        number = os.dup2(file.fileno(), descriptor.fileno())
    with pytest.raises(OSError):  # noqa: PT011
        descriptor.fileno()
    descriptor.close()
    os.write(number, b"still open")
    os.close(number)
    assert Path(theirs).read_bytes() == b"still open"
