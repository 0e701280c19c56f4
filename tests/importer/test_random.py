import numpy as np
import pytest
from scipy import stats

import ridgefuse as rf
from tests.importer.harness import build, lower, noise, run

FEEDS = {"x": np.zeros((100, 200), "float32")}


@pytest.mark.parametrize(
    ("node", "law"),
    [
        ("RandomUniform<shape=[100,200], low=-1.0, high=3.0>()", stats.uniform(-1, 4)),
        ("RandomUniformLike<seed=1.0>(x)", stats.uniform(0, 1)),
        ("RandomNormal<shape=[100,200], seed=2.0>()", stats.norm(0, 1)),
        ("RandomNormalLike<mean=2.0, scale=0.5>(x)", stats.norm(2, 0.5)),
    ],
)
def test_draws_follow_their_law_and_not_their_neighbours(node, law):
    model = build(f"y = {node}", FEEDS)
    (y,) = run(model, FEEDS)
    assert stats.kstest(y.ravel(), law.cdf).pvalue > 1e-3
    for a, b in ((y[1:], y[:-1]), (y[:, 1:], y[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.03
    assert not lower(model, FEEDS).constants


def test_only_equal_seeds_give_equal_draws():
    seeds = {"a": "", "b": "", "c": "<seed=1.0>", "d": "<seed=1.0>", "e": "<seed=1.5>"}
    body = " ".join(f"{name} = RandomNormalLike{seed}(x)" for name, seed in seeds.items())
    draws = run(build(body, FEEDS, outputs="a b c d e"), FEEDS)
    expected = np.eye(5)
    expected[2, 3] = expected[3, 2] = 1
    np.testing.assert_allclose(np.corrcoef([y.ravel() for y in draws]), expected, atol=0.03)


def test_uniform_halves_stay_below_their_bound():
    (y,) = run(build("y = RandomUniformLike<dtype=10>(x)", FEEDS), FEEDS)
    assert y.dtype == "float16"
    assert 0 <= y.min() < y.max() < 1


def test_bernoulli():
    feeds = {"p": np.tile(np.float32([0, 0.2, 0.9, 1]), (5000, 1))}
    (y,) = run(build("y = Bernoulli(p)", feeds), feeds)
    assert np.unique(y).tolist() == [0, 1]
    assert y.mean(0).tolist() == [0, pytest.approx(0.2, abs=0.02), pytest.approx(0.9, abs=0.02), 1]


def test_multinomial():
    feeds = {"x": np.float32([[*np.log([1, 2, 7]), -np.inf]]) + 50}
    (y,) = run(build("y = Multinomial<sample_size=10000>(x)", feeds), feeds)
    np.testing.assert_allclose(np.bincount(y[0]) / y.size, [0.1, 0.2, 0.7], atol=0.02)


def test_an_unseeded_sampler_draws_afresh_for_other_logits():
    steps = [{"x": 0.01 * noise(1, 50, seed=step)} for step in range(12)]
    model = build("y = Multinomial(x)", steps[0])
    assert len({run(model, feeds)[0].item() for feeds in steps}) > 6


@pytest.mark.device
def test_the_device_draws_the_same_numbers(device):
    feeds = {"x": noise(30, 40)}
    body = "a = RandomUniformLike(x) b = RandomNormalLike(x) c = Multinomial<sample_size=3>(x)"
    model = build(body, feeds, outputs="a b c")
    for got, want in zip(rf.backend.run_model(model, [feeds["x"]]), run(model, feeds), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
