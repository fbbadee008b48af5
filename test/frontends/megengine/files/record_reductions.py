"""Writes reductions.mge and reductions.npz, whose results have another dtype than their operands.

Only MegEngine's graphs have such operators, so this builds one by hand. Run it as record.py is run.
"""

import io
from pathlib import Path

import numpy as np
from megengine.core.ops import builtin
from megengine.core.tensor import megbrain_graph as G
from megengine.utils.comp_graph_tools import GraphInference


def reduce(x, mode, data_type):
    return G.apply_normal_varnode(builtin.Reduce(mode=mode, axis=1, data_type=data_type), x)[0]


values = np.array([[300.25, 301.5, 0.001], [0.1, 0.2, 0.3]], "float32")
x = G.Graph().make_h2d(dtype="float32", device="cpux", shape=values.shape, name="arg_0")
(half,) = G.apply_normal_varnode(builtin.TypeCvt(dtype="float16"), x)
results = [reduce(x, mode, "FLOAT_O16xC32") for mode in ("sum", "mean", "max")]
results += [reduce(half, "sum_sqr", "FLOAT_O32xC32"), reduce(half, "product", "FLOAT_O16xC32")]
for index, result in enumerate(results):
    result.name = f"out{index}"
data = G.dump_graph(results)[0]
outputs = GraphInference(io.BytesIO(data)).run(values).values()
Path(__file__).with_name("reductions.mge").write_bytes(data)
np.savez(Path(__file__).with_name("reductions"), in0=values, **{f"out{i}": a for i, a in enumerate(outputs)})
