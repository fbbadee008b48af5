"""TorchScript: traced, scripted and frozen modules. Their graphs are interpreted under the tracer."""

from .capture import capture_script, load_script

__all__ = ["capture_script", "load_script"]
