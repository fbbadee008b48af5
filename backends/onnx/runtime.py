"""A program in an ONNX Runtime session."""

from __future__ import annotations

import json
import re
import shutil
import weakref
from collections import Counter
from collections.abc import Sequence
from ctypes import memmove
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch

from ...core.diagnostics import op_error
from ...core.document import Document
from ...core.dtypes import DTYPES
from ...core.errors import ScopeIRError, first_line
from ...core.provenance import origin_of
from ...runtime.values import DTYPE_NAMES, TORCH_DTYPES
from ..compiled import CompiledProgram, NodeTime
from ..table import require
from .export import DEFAULT_OPSET, Translations, build_graph
from .files import write_model
from .graph import Node
from .kernels import ELEMENT_TYPES
from .naming import all_nodes

_FAILED_NODE = re.compile(r"Name:'(.*?)' Status Message: ")
_FATAL_ONLY = 4


class OnnxRuntimeProgram(CompiledProgram):
    def _compile(
        self,
        document: Document,
        opset: int = DEFAULT_OPSET,
        translations: Translations | None = None,
        providers: Sequence[Any] = ("CPUExecutionProvider",),
        session_options: Any = None,
    ) -> None:
        self._ort = require("onnxruntime", "onnx")
        self._providers = [providers] if isinstance(providers, str) else providers
        graph = build_graph(document, opset, translations)
        self._input_names = [value.name for value in graph.body.inputs]
        nodes = list(all_nodes(graph.body))
        self._nodes = {value.name: node for node in nodes for value in node.outputs}
        self._nodes |= {node.name: node for node in nodes}
        self.path = Path(mkdtemp(prefix="scopeir-"), "model.onnx")
        weakref.finalize(self, shutil.rmtree, self.path.parent, ignore_errors=True)
        write_model(graph, self.path, {})
        self.session = self._open(session_options or self._options())

    def _options(self) -> Any:
        options = self._ort.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = _FATAL_ONLY  # It would print each error as well as raise it.
        return options

    def _open(self, options: Any) -> Any:
        try:
            return self._ort.InferenceSession(self.path, options, self._providers, enable_fallback=False)
        except Exception as error:
            raise ScopeIRError(f"ONNX Runtime cannot load the program: {first_line(error)}") from None

    def _execute(self, tensors: Sequence[torch.Tensor], result_dtypes: Sequence[str]) -> list[torch.Tensor]:
        return list(map(_from_runtime, self._run(self.session, tensors), result_dtypes))

    def _run(self, session: Any, tensors: Sequence[torch.Tensor]) -> list[Any]:
        inputs = dict(zip(self._input_names, map(self._to_runtime, tensors)))
        try:
            return session.run_with_ort_values(None, inputs)
        except Exception as error:
            *context, reason = _FAILED_NODE.split(str(error))
            node = self._node_of(context[-1]) if context else None
            if node is None or node.op is None:
                raise ScopeIRError(f"ONNX Runtime failed on these inputs: {first_line(error)}") from None
            message = node.check or f"ONNX Runtime failed on these inputs: {' '.join(reason.split())[-300:]}"
            raise op_error(node.op, message) from None

    def _to_runtime(self, tensor: torch.Tensor) -> Any:
        """numpy lacks some dtypes, so the bits cross as integers."""
        tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        dtype = DTYPE_NAMES[tensor.dtype]
        bits = tensor.contiguous().view(TORCH_DTYPES[f"int{8 * DTYPES[dtype].bytes}"]).numpy()
        return self._ort.OrtValue.ortvalue_from_numpy_with_onnx_type(bits, ELEMENT_TYPES[dtype])

    def _node_of(self, name: str) -> Node | None:
        """ONNX Runtime names a node that it makes after a node or a value of ours, with a prefix or a suffix."""
        name = name.removeprefix("fused ").removeprefix("InsertedPrecisionFreeCast_")
        ends = [len(name), *(mark.start() for mark in reversed(list(re.finditer("[/_]", name))))]
        return next((self._nodes[name[:end]] for end in ends if name[:end] in self._nodes), None)

    def _fused_into(self, node: Node, kind: str, depth: int = 3) -> Node | None:
        """A convolution that takes in the nodes after it may get the name of the last."""
        if node.op_type == kind.removeprefix("Fused"):
            return node
        sources = [self._nodes.get(value.name) for value in node.inputs if value is not None and depth]
        return next(
            filter(None, (self._fused_into(source, kind, depth - 1) for source in sources if source)), None
        )

    def _time(self, tensors: Sequence[torch.Tensor], repeats: int) -> list[NodeTime]:
        options = self._options()
        options.enable_profiling, options.profile_file_prefix = True, str(self.path.with_name("profile"))
        session = self._open(options)
        for _ in range(repeats + 1):
            self._run(session, tensors)
        best: dict[tuple[str, str], int] = {}
        run: Counter[tuple[str, str]] = Counter()
        for event in json.loads(Path(session.end_profiling()).read_bytes()):
            if event["name"] == "model_run":
                best, run = {key: min(time, best.get(key, time)) for key, time in run.items()}, Counter()
            elif event["name"].endswith("_kernel_time") and event["args"]["op_name"] not in ("If", "Loop"):
                run[event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]] += event["dur"]
        times = []
        for (name, kind), microseconds in best.items():
            node = self._node_of(name)
            node = node and (self._fused_into(node, kind) or node)
            origin = node and node.op and origin_of(node.op)
            times.append(NodeTime(node.name if node else name, kind, origin, microseconds / 1e6))
        return times


def _from_runtime(value: Any, dtype: str) -> torch.Tensor:
    """A copy, since an output may be the memory of an input or of a weight."""
    tensor = torch.empty(value.shape()[: -1 if DTYPES[dtype].is_complex else None], dtype=TORCH_DTYPES[dtype])
    if tensor.numel():
        memmove(tensor.data_ptr(), value.data_ptr(), tensor.nbytes)
    return tensor
