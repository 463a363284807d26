"""On a Ray of the test's own, with two workers and nothing but loopback."""

import os
import re
import sys
import warnings

import headrace
import numpy as np
import pytest
from support import DIGITS, ROOT

sys.path.append(str(ROOT / "examples"))
from local_ray import local_ray

pytestmark = pytest.mark.filterwarnings("default")  # Ray has some of its own.

IMAGES = np.load(ROOT / "demo" / "test_images.npy")
BATCH = 27
BATCHES = len(IMAGES) // BATCH


@pytest.fixture(scope="module")
def ray():
    # The GPU is only a number in Ray's books.
    with local_ray(cpus=2, gpus=1):
        import ray.data

        ray.data.DataContext.get_current().enable_progress_bars = False
        yield ray


def predict(ray, predictor, **arguments):
    """Expects of two actors what one process gives."""
    from headrace.ray import ReportCollector

    reports = ReportCollector()
    rows = [{"number": number, "image": image} for number, image in enumerate(IMAGES)]
    arguments |= {"columns": {"pixels": "image"}, "keep": ["number"], "reports": reports}
    results = ray.data.from_items(rows, override_num_blocks=BATCHES).map_batches(
        predictor,
        fn_constructor_args=[DIGITS.read_bytes()],
        fn_constructor_kwargs=arguments,
        batch_size=BATCH,
        num_cpus=1,
        compute=ray.data.ActorPoolStrategy(size=2, max_tasks_in_flight_per_actor=1),
    )
    found = sorted(results.take_all(), key=lambda row: row["number"])
    assert [row["number"] for row in found] == list(range(len(IMAGES)))
    model = headrace.load_onnx(DIGITS).compile(headrace.Context("cpu", threads=1))
    expected = [model.run({"pixels": each})["scores"] for each in np.split(IMAGES, BATCHES)]
    np.testing.assert_array_equal([row["scores"] for row in found], np.concatenate(expected))
    (device,) = reports.merged().devices.values()
    return device


def test_each_actor_loads_once_and_their_reports_merge(ray, tmp_path):
    from headrace.ray import Predictor

    class Counted(Predictor):
        def __init__(self, *arguments, **options):
            super().__init__(*arguments, **options)
            (tmp_path / str(os.getpid())).touch(exist_ok=False)

    device = predict(ray, Counted)
    actors = {int(each.name) for each in tmp_path.iterdir()}
    assert len(actors) == 2
    assert device.processes <= actors
    assert device.operations == BATCHES
    assert 0 < device.utilization <= 1


def test_no_result_is_lost_or_doubled_when_an_actor_is_killed(ray, tmp_path):
    from headrace.ray import Predictor

    class Mortal(Predictor):
        def __call__(self, batch):
            results = super().__call__(batch)
            if len(IMAGES) // 2 in batch["number"] and not (tmp_path / "killed").exists():
                (tmp_path / "killed").touch()
                os.kill(os.getpid(), 9)
            return results

    assert predict(ray, Mortal).operations == BATCHES + 1


def test_the_example_of_the_manual_runs(ray, capsys):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/ray.md").read_text(), re.DOTALL)
    names = {"images": IMAGES, "model_bytes": DIGITS.read_bytes()}
    exec(example, names)
    assert len(names["rows"]) == len(IMAGES)
    assert "0 failed" in capsys.readouterr().out


def test_a_worker_keeps_to_its_grant(ray):
    from headrace.ray import granted_context, granted_threads

    def grant():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            device = granted_context().properties.id
        return (
            granted_threads(),
            device,
            any("granted GPU 0" in str(each.message) for each in caught),
        )

    assert granted_threads() == 0
    for cpus, threads in [(0.5, 1), (2, 2)]:
        assert ray.get(ray.remote(num_cpus=cpus)(grant).remote()) == (threads, "cpu", False)
    _, device, warned = ray.get(ray.remote(num_gpus=1)(grant).remote())
    assert (device, warned) in [("cpu", True), ("cuda:0", False)]


def test_a_granted_gpu_of_another_maker_is_used_through_opencl(monkeypatch):
    from headrace.ray import _gpu_for

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(headrace._core, "objection_to_graphs", lambda device: "no driver")
    monkeypatch.setattr(headrace._core, "usable_gpus", lambda kind: ["opencl:0", "opencl:1"])
    assert _gpu_for("1") == "opencl:1"
    monkeypatch.setattr(headrace._core, "usable_gpus", lambda kind: ["opencl:0"])
    assert _gpu_for("1") == "opencl:0"


def test_a_predictor_names_what_does_not_fit(ray):
    from headrace.ray import Predictor

    with pytest.raises(headrace.NotFoundError, match=r"lacks the columns \['pixels'\]"):
        Predictor(DIGITS)({"image": IMAGES})
    with pytest.raises(headrace.NotFoundError, match="'x'"):
        Predictor(DIGITS, columns={"x": "image"})
    with pytest.raises(headrace.InvalidArgumentError, match="both kept and written"):
        Predictor(DIGITS, keep=["scores"])
