"""The part of ONNX Runtime's tools that Optimum needs to run a model."""
