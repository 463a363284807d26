"""Operators whose work depends on their data: right over many turns, and quick to stop."""

import headrace
import numpy as np
import pytest
from text_models import build, check, f32, f64, i64, load, normal

SUPPRESSION = """
    g (float[1, N, 4] boxes, float[1, C, N] scores) => (int64[K, 3] kept) {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
    }"""
ALIGNMENT = """
    g (float[1, C, H, W] image, float[R, 4] regions, int64[R] batch) => (float[R, C, 2, 2] y) {
        y = RoiAlign<output_height = 2, output_width = 2, sampling_ratio = %d>(
            image, regions, batch)
    }"""


def suppression():
    return build(SUPPRESSION, most=i64([1 << 40]), overlap=f32([0.5]))


def boxes_in_a_row(places):
    places = f32(places)
    return np.stack([0 * places, 2 * places, 0 * places + 1, 2 * places + 1], -1)[None]


def test_suppression_keeps_the_best_of_each_pair_in_order_and_ties_by_position():
    count = 5000
    scores = np.round(normal(1, 2, count) * 100)
    expected = []
    for kind in range(2):
        order = np.argsort(-scores[0, kind], kind="stable")
        firsts = np.sort(np.unique(order // 2, return_index=True)[1])
        expected += [(0, kind, box) for box in order[firsts]]
    feeds = {"boxes": boxes_in_a_row(np.arange(count) // 2), "scores": scores}
    check(suppression(), feeds, i64(expected))


def test_a_large_determinant_is_right():
    matrices = f64(normal(3, 150, 150)) / 8
    model = build("g (double[3, N, N] x) => (double[3] y) { y = Det(x) }")
    check(model, {"x": matrices}, np.linalg.det(matrices), rtol=1e-9)


def test_alignment_with_many_samples_averages_a_ramp():
    ramp = np.broadcast_to(np.arange(16, dtype=f32), (1, 2, 16, 16))
    feeds = {"image": ramp, "regions": f32([[2, 2, 10, 10]]), "batch": i64([0])}
    check(build(ALIGNMENT % 150), feeds, np.broadcast_to([3.5, 7.5], (1, 2, 2, 2)), rtol=1e-6)


def endless_suppression():
    count = 1_000_000
    feeds = {"boxes": boxes_in_a_row(np.arange(count)), "scores": np.ones((1, 1, count), f32)}
    return suppression(), feeds


def endless_alignment():
    image = np.ones((1, 4096, 4, 4), f32)
    return build(ALIGNMENT % 4000), {"image": image, "regions": f32([[0, 0, 3, 3]]), "batch": [0]}


@pytest.mark.parametrize("case", [endless_suppression, endless_alignment])
def test_one_tile_of_many_minutes_stops_at_its_deadline(case):
    model, feeds = case()
    executable = load(model).executable
    executable.prepare({name: np.shape(feed) for name, feed in feeds.items()})
    run = executable.run_async(feeds, headrace.RunDescriptor(timeout=0.1))
    assert run.wait_for(30)
    assert "deadline" in str(run.exception())
