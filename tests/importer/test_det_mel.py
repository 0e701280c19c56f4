import numpy as np
import pytest

from ridgefuse.errors import ModelError, UnsupportedError
from tests.importer.harness import build, check_text, lower, noise, run


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (5, 3, 3), (2, 3, 7, 7), (20, 20)])
def test_det(shape):
    check_text("y = Det(x)", {"x": noise(*shape)}, rtol=1e-3)


def test_det_with_zeros_where_pivots_would_be():
    x = np.float32([np.eye(3)[[1, 0, 2]], np.eye(3)[[1, 2, 0]], np.zeros((3, 3)), np.ones((3, 3))])
    assert run(build("y = Det(x)", {"x": x}), {"x": x})[0].tolist() == [-1, 1, 0, 0]


@pytest.mark.parametrize(("shape", "error"), [((2, 3), ModelError), ((129, 129), UnsupportedError)])
def test_det_refusals(shape, error):
    with pytest.raises(error, match="matrices"):
        lower(build("y = Det(x)", {"x": noise(*shape)}), {})


def mel(bands, length, rate, lowest, highest):
    values = np.int64(bands), np.int64(length), np.int64(rate), np.float32(lowest), np.float32(highest)
    return "y = MelWeightMatrix(b, n, r, l, h)", {}, dict(zip("bnrlh", values, strict=True))


@pytest.mark.parametrize(
    "settings", [(80, 400, 16000, 0, 8000), (128, 2048, 44100, 20, 22050), (40, 63, 8000, 300, 3400)]
)
def test_mel_weights(settings):
    check_text(*mel(*settings))


def test_mel_weights_past_half_the_rate():
    with pytest.raises(ModelError, match="half of 16000"):
        lower(build(*mel(80, 400, 16000, 0, 9000)), {})
