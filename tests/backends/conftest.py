import pytest

from layerscope.engine.calibration import Calibration


@pytest.fixture
def uncalibrated(monkeypatch):
    """Calibration takes most of a short run's time, and the contract tests cover it."""
    monkeypatch.setattr("layerscope.measure.run.Calibration", lambda _: Calibration(lambda length: None))
