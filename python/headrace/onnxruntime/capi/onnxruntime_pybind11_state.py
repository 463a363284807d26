"""The exceptions, and all that the package itself has."""

from headrace.onnxruntime import *  # noqa: F403
from headrace.onnxruntime._errors import *  # noqa: F403
