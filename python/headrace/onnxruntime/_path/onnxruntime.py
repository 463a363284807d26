"""What `import onnxruntime` finds in a process that has inherited `sys.path` after `install()`."""

import headrace.onnxruntime

headrace.onnxruntime.install()
