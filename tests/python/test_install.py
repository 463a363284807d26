"""`import onnxruntime` after `install()`. ONNX Runtime itself is installed beside these tests."""

import textwrap

import pytest
from support import DIGITS, run_python, run_script

INSTALL = "import headrace.onnxruntime; headrace.onnxruntime.install()"
WITHOUT_THE_REAL_ONE = """
    import sys, numpy, headrace
    sys.path = [each for each in sys.path if "site-packages" not in each]
"""


def output_of(*script):
    result = run_script(*script)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize(
    "before", ["", "import onnxruntime.capi._pybind_state", WITHOUT_THE_REAL_ONE]
)
def test_every_way_to_ask_for_it_finds_headrace(before):
    script = """
        import importlib.metadata, importlib.util, onnxruntime
        from onnxruntime.capi._pybind_state import Fail
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        assert InferenceSession is onnxruntime.InferenceSession is headrace.InferenceSession
        assert issubclass(Fail, headrace.Error) and importlib.util.find_spec("onnxruntime")
        print(importlib.metadata.version("onnxruntime"), onnxruntime.__version__)
    """
    assert output_of(before, INSTALL, INSTALL, script) == ["1.32.0"] * 2


def test_the_helper_that_optimum_imports_needs_no_onnx_runtime():
    script = """
        from onnxruntime.transformers.io_binding_helper import TypeHelper
        print(TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
    """
    assert output_of(WITHOUT_THE_REAL_ONE, INSTALL, script) == ["float64"]


def test_nothing_changes_without_the_call():
    script = "import headrace.onnxruntime, onnxruntime; print(onnxruntime.__name__)"
    assert output_of(script) == ["onnxruntime"]


def test_onnx_runtimes_quantiser_calibrates_on_headrace(tmp_path):
    script = f"""
        import sys, numpy, onnxruntime
        from onnxruntime.quantization import CalibrationDataReader, quantize_static
        feeds = {{"pixels": numpy.load("demo/test_images.npy")}}
        class Reader(CalibrationDataReader):
            get_next = staticmethod(lambda rest=[None, feeds]: rest.pop())
        paths = "{DIGITS}", "{tmp_path}/small.onnx"
        quantize_static(*paths, Reader())
        a, b = (onnxruntime.InferenceSession(path).run(None, feeds)[0] for path in paths)
        print((a.argmax(1) == b.argmax(1)).mean())
        print(sys.platform == "linux" and "pybind11_state" in open("/proc/self/maps").read())
    """
    agreement, loaded_the_real_one = output_of(INSTALL, script)
    assert float(agreement) > 0.95 and loaded_the_real_one == "False"


def launch(*arguments, cwd):
    return run_python("-m", "headrace.onnxruntime", *arguments, cwd=cwd)


@pytest.mark.parametrize("program", [["folder/app.py"], ["-m", "folder.app"]])
def test_a_program_runs_as_under_python_and_its_spawned_workers_get_headrace(tmp_path, program):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "sibling.py").touch()
    script = """
        import multiprocessing, sys
        import onnxruntime

        def runtime():
            return onnxruntime.get_build_info().split()[0]

        if __name__ == "__main__":
            __import__("folder.sibling" if __package__ else "sibling")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(runtime(), pool.apply(runtime), *sys.argv[1:])
            sys.exit(3)
    """
    (tmp_path / "folder" / "app.py").write_text(textwrap.dedent(script))
    result = launch(*program, "--help", "--", "-m", cwd=tmp_path)
    assert (result.stdout, result.returncode) == ("Headrace Headrace --help -- -m\n", 3), (
        result.stderr
    )


def test_a_missing_program_is_named(tmp_path):
    result = launch("none.py", cwd=tmp_path)
    assert result.returncode == 2 and "there is no file none.py" in result.stderr
