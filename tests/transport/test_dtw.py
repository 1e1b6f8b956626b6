"""`dtw_matrix` against tslearn's Euclidean path cost, and on bad input."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from tslearn.metrics import dtw_path_from_metric

from tail_dist.errors import InputError
from tail_dist.transport import dtw_matrix


def series(random, count, longest, dim, shortest=1):
    return [random.normal(size=(n, dim)) for n in random.integers(shortest, longest + 1, count)]


def assert_matches_tslearn(xs, ys, band=None):
    # tslearn's own distances come from a matrix product, which is wrong for large values.
    expected = [
        [
            dtw_path_from_metric(cdist(x, y), metric="precomputed", sakoe_chiba_radius=band)[1]
            for y in ys
        ]
        for x in xs
    ]
    np.testing.assert_allclose(dtw_matrix(xs, ys, band), expected, rtol=1e-4, atol=0)


def test_is_tslearns_euclidean_path_cost():
    random = np.random.default_rng(0)
    xs, ys = series(random, 3, 40, 3), series(random, 4, 40, 3)
    expected = [[dtw_path_from_metric(x, y, metric="euclidean")[1] for y in ys] for x in xs]
    np.testing.assert_allclose(dtw_matrix(xs, ys), expected, rtol=1e-4)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32),
    counts=st.permutations([3, 19]) | st.tuples(st.integers(1, 4), st.integers(1, 35)),
    longest=st.integers(1, 45),
    dim=st.sampled_from([1, 2, 3, 17, 100]),
    band=st.none() | st.integers(0, 12),
    offset=st.sampled_from([0.0, 1e6]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_matches_tslearn(seed, counts, longest, dim, band, offset, dtype):
    random = np.random.default_rng(seed)
    xs, ys = ([(x + offset).astype(dtype) for x in series(random, n, longest, dim)] for n in counts)
    assert_matches_tslearn(xs, ys, band)


@pytest.mark.parametrize("band", [None, 2])
@pytest.mark.parametrize("difference", [1.0, 1e-3, 1e-7])
def test_small_differences_survive_when_no_offset_suits_every_series(difference, band):
    random = np.random.default_rng(1)
    levels = [1e6, -1e6, 0.0, np.linspace(0, 1e6, 20)[:, None]]
    xs, ys = ([at + difference * random.normal(size=(20, 2)) for at in levels] for _ in range(2))
    assert_matches_tslearn(xs, ys, band)


def test_a_difference_that_float32_rounds_away_is_not_reported_as_zero():
    x = np.array([[0.0], [1.0]])
    assert_matches_tslearn([x], [x * (1 + 1e-12), x.astype(np.float32)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_values_whose_squares_do_not_fit_in_float32(scale, dtype):
    xs = [(scale * x).astype(dtype) for x in series(np.random.default_rng(2), 4, 9, 2)]
    assert_matches_tslearn(xs[:2], xs[2:])


def test_rounding_does_not_pile_up_along_a_long_path():
    step = np.float32(0.1)
    cost = dtw_matrix([np.full(100_000, step)], [np.zeros(1, np.float32)])
    assert cost[0, 0] == pytest.approx(100_000 * float(step), rel=1e-6)


def test_a_series_costs_nothing_against_itself_or_a_slowed_copy():
    xs = [1e6 + x for x in series(np.random.default_rng(3), 18, 30, 3)]
    assert not dtw_matrix(xs, xs).diagonal().any()
    assert not dtw_matrix(xs, [x.repeat(2, axis=0) for x in xs]).diagonal().any()


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "form",
    [
        lambda batch: batch,
        lambda batch: batch.tolist(),
        lambda batch: (one for one in batch),
        lambda batch: list(batch.astype(np.uint8)),
        lambda batch: list(batch.astype(np.float16)),
        lambda batch: list(batch.astype(np.longdouble)),
        lambda batch: list(batch.astype(">f4")),
        lambda batch: list(read_only(batch.astype(np.float32))),
        lambda batch: [np.asfortranarray(one, np.float32) for one in batch],
        lambda batch: list(batch.repeat(2, axis=1)[:, ::2]),
    ],
)
def test_the_form_of_the_input_does_not_matter(form):
    xs, ys = np.random.default_rng(4).integers(0, 200, (2, 3, 7, 2))
    expected = dtw_matrix(list(xs.astype(float)), list(ys.astype(float)))
    np.testing.assert_allclose(dtw_matrix(form(xs), form(ys)), expected, rtol=1e-6)


def test_a_flat_series_has_one_channel():
    assert dtw_matrix([[0, 1, 5]], [[0, 2], np.array([[4]])]).tolist() == [[4, 8]]


def test_an_empty_list_gives_an_empty_matrix():
    some = [np.ones((3, 2))] * 4
    assert [dtw_matrix(*sides).shape for sides in [([], some), (some, []), ([], [])]] == [
        (0, 4),
        (4, 0),
        (0, 0),
    ]


def test_a_band_wider_than_the_series_is_no_band():
    xs = series(np.random.default_rng(5), 3, 9, 2)
    np.testing.assert_array_equal(dtw_matrix(xs, xs, 10**30), dtw_matrix(xs, xs))


GOOD = np.ones((3, 2))


@pytest.mark.parametrize(
    ("ys", "message"),
    [
        ([GOOD, np.ones((0, 2))], r"ys\[1\] is empty"),
        ([np.ones((3, 0))], r"ys\[0\] is empty"),
        ([GOOD, [[0, 0], [0, np.nan]]], r"ys\[1\] holds nan at step 1, channel 1"),
        ([GOOD, [[-np.inf, 0]], GOOD], r"ys\[1\] holds -inf at step 0, channel 0"),
        ([np.ma.masked_array(GOOD, GOOD * [0, 1])], r"ys\[0\] has masked values"),
        ([np.ones((2, 3))], r"ys\[0\] has 3 channels, but xs\[0\] has 2"),
        ([np.ones((3, 2, 2))], r"ys\[0\] has shape \(3, 2, 2\)"),
        ([1.0, 2.0], r"ys\[0\] has shape \(\)"),
        (GOOD, r"ys is one array of shape \(3, 2\)"),
        ([[[1, 2], [3]]], r"ys\[0\] cannot be read as an array"),
        ([[["a", "b"]]], r"ys\[0\] must hold real numbers"),
        ([GOOD * 1j], r"ys\[0\] must hold real numbers"),
        (None, "ys must be a list of series"),
        (np.array(1.0), r"ys is one array of shape \(\)"),
    ],
)
def test_bad_series_are_named(ys, message):
    with pytest.raises(InputError, match=message):
        dtw_matrix([GOOD], ys)


@pytest.mark.parametrize("band", [-1, 0.1, True, "3"])
def test_a_bad_band_is_refused(band):
    with pytest.raises(InputError, match="band must be a whole number"):
        dtw_matrix([GOOD], [GOOD], band)
