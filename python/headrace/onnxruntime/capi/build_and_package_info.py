from headrace.onnxruntime._process import VERSION

package_name = "onnxruntime"
__version__ = VERSION
