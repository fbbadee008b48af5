"""Writes ONNX files, and runs them on ONNX Runtime. Both need the optional extra `onnx`."""

from ..table import require

require("onnx", "onnx")
