import torch

import scopeir
from scopeir.analysis.manager import analyses_of, take_analyses
from scopeir.dialects.context import ProgramContext
from scopeir.dialects.structure import entry_function


def test_analyses_are_kept_until_the_program_changes():
    program = scopeir.from_torch(lambda x, y: x.t().add_(1), (torch.ones(2, 2), torch.ones(2, 2)))
    context, function = ProgramContext(), entry_function(program.module)
    first = analyses_of(context, function)
    assert [first.aliases.is_written(value) for value in function.args] == [True, False]
    program.run_passes("name-scopes")
    assert analyses_of(context, function) is first
    program.nodes()[0].op.operands[0] = function.args[1]
    assert [analyses_of(context, function).aliases.is_written(value) for value in function.args] == [
        False,
        True,
    ]


def test_a_pass_takes_over_the_analyses_only_of_an_unchanged_program():
    module = scopeir.from_torch(lambda x: x.sin().cos(), (torch.ones(2),)).module
    context, function = ProgramContext(), entry_function(module)
    kept = analyses_of(context, function)
    assert take_analyses(context, function) is kept
    assert (stale := analyses_of(context, function)) is not kept
    function.get_return_op().operands = function.args
    assert take_analyses(context, function) is not stale
