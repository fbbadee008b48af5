import scopeir
from scopeir.analysis.sizes import SizeAnalysis
from scopeir.dialects.structure import entry_function

T = "tensor<?x?xf32>"


def returned_shapes(body, results):
    program = scopeir.parse(f"""
        func.func @forward(%x: {T} {{model.dims = ["batch", "seq"]}}, %past: {T} {{model.dims = ["batch", "past"]}},
                           %flag: i1) -> ({results}) {{
          {body} : {results}
        }}""")
    function = entry_function(program.module)
    sizes = SizeAnalysis(function)
    return [str(list(sizes.shape(value))) for value in function.get_return_op().operands]


def test_sizes_are_in_terms_of_the_inputs():
    body = f"""
        %all = aten.cat([%past, %x], 1) : {T}
        %n = aten.sym_size.int(%all, 1) : i64
        %flat = aten.flatten.using_ints(%all) : tensor<?xf32>
        %back = aten.view(%flat, [-1, %n]) : {T}
        %half = aten.slice.Tensor(%x, dim = 1, step = 2) : {T}
        %found = aten.nonzero(%x) : tensor<?x2xi64>
        func.return %back, %half, %found"""
    shapes = returned_shapes(body, f"{T}, {T}, tensor<?x2xi64>")
    assert shapes == ["[batch, past + seq]", "[batch, (seq + 1) // 2]", "[u0, 2]"]


def test_a_size_that_branches_or_loops_change_is_unknown():
    body = f"""
        %either = model.cond(%flag) : {T} {{ model.yield %x }} else {{ model.yield %past }}
        %grown = model.while_loop(%x) : {T} {{
        ^bb0(%a: {T}):
          model.yield %flag
        }} do {{
        ^bb0(%b: {T}):
          %c = aten.cat([%b, %b], 1) : {T}
          model.yield %c
        }}
        func.return %either, %grown"""
    either, grown = returned_shapes(body, f"{T}, {T}")
    assert either.startswith("[batch, u") and grown.startswith("[batch, u") and either != grown
