import numpy as np
import pytest

from ridgefuse.errors import ModelError
from ridgefuse.importer import import_model, read_model
from tests.importer.harness import build, check_text, node_cases, noise, run


def pairs(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("length", [1, 2, 7, 20, 37, 74, 400, 512, 257, 1200, 2 * 263])
@pytest.mark.parametrize(("inverse", "onesided", "parts"), [(0, 0, 2), (0, 1, 1), (1, 0, 2), (1, 1, 2)])
def test_dft_cuts_or_pads_to_any_length(length, inverse, onesided, parts):
    feeds = {"x": noise(2, 300, 3, parts)}
    body = f"y = DFT<inverse={inverse}, onesided={onesided}>(x, n, a)"
    (got,) = run(build(body, feeds, {"n": length, "a": 1}), feeds)
    z = feeds["x"].astype("float64") @ ([1, 1j] if parts == 2 else [1])
    want = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided](z, length, 1)
    want = want[..., None] if inverse and onesided else pairs(want)
    assert got.shape == want.shape
    np.testing.assert_allclose(got, want, atol=2e-6 * np.abs(want).max())


@pytest.mark.parametrize("opset", [17, 20])
def test_the_default_axis_is_the_opsets(opset):
    check_text("y = DFT(x)", {"x": noise(2, 4, 8, 1)}, opset=opset)


@pytest.mark.parametrize("shape", [(2, 900, 1), (2, 900)])
@pytest.mark.parametrize("inputs", ["s, w", "s, w, n", 's, "", n'])
def test_stft(shape, inputs):
    constants = {"s": 160, "w": noise(400), "n": 400}
    check_text(f"y = STFT(x, {inputs})", {"x": noise(*shape)}, constants, atol=2e-3)


def test_the_inverse_node_cases_are_right_where_their_stored_results_are_not():
    first, second = node_cases("^test_dft_inverse")
    for case in (first, second):
        inputs, (stored,) = case.data_sets[0]
        (got,) = run(case.model, dict(zip((x.name for x in case.model.graph.input), inputs, strict=True)))
        exact = pairs(np.fft.ifft(inputs[0].astype("float64") @ [1, 1j], axis=1))
        np.testing.assert_allclose(got, exact, case.rtol, case.atol)
        np.testing.assert_allclose(got, stored, atol=1e-5)


def test_a_frame_longer_than_the_signal_is_an_error():
    feeds = {"x": noise(1, 8, 1)}
    with pytest.raises(ModelError, match="frames of 16"):
        run(build("y = STFT(x, s, w)", feeds, {"s": 1, "w": noise(16)}), feeds)


@pytest.mark.parametrize("length", [400, 4096, 48000, 10007])
def test_the_work_is_near_n_log_n(length):
    imported = import_model(read_model(build("y = DFT(x)", {"x": noise(1, length, 2)})))
    flops = sum(flops for _, flops in imported.to_networkx().nodes(data="flops"))
    assert length < flops < 400 * length * np.log2(length)
