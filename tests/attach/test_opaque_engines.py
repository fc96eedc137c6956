from pathlib import Path

import pytest

from support.engine_models import planted_onnx
from support.needs import need_module
from support.programs import record_program


@pytest.mark.parametrize("networks", [0, 2])
def test_opencv_is_named_once_and_only_if_it_reads_a_network(networks):
    need_module("cv2")
    planted_onnx(Path(), rows=1)
    result = record_program(f"""
        import cv2, numpy as np
        image = cv2.resize(np.ones((4, 4), np.float32), (16, 1))
        for _ in range({networks}):
            network = cv2.dnn.readNetFromONNX("planted.onnx")
            network.setInput(image)
            print(network.forward().shape)
    """)
    assert result.stdout == "(1, 8)\n" * networks
    assert result.stderr.count("OpenCV's DNN module") == min(networks, 1)


def test_another_engine_is_named_when_it_is_imported():
    Path("tensorrt.py").touch()
    assert "loaded TensorRT, which layerscope cannot see into" in record_program("import tensorrt").stderr
