"""`python -m headrace.compare model.onnx`. It needs the packages `onnx` and `onnxruntime`."""
