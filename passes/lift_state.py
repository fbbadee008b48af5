from xdsl.dialects.builtin import ModuleOp

from ..analysis.call_contract import CallContract
from ..core.rewriter import Sweep
from ..core.weights import WeightStore
from ..dialects.model.declarations import GetOp, params_of
from ..dialects.model.signature import Input, Parameter, read_signature, write_signature
from ..dialects.structure import entry_function
from .functionalize import functionalize
from .inline_autocast import inline_autocast


def lift_state(module: ModuleOp, weights: WeightStore | None = None) -> list[str]:
    """Makes each parameter or buffer that the program writes a keyword input, for runtimes that keep no state.

    It functionalizes first, so each new value is a further result. State that shares memory with written state
    becomes an input too. The declarations stay, and hold the values for the first call.
    """
    inline_autocast(module, weights)
    functionalize(module)
    function = entry_function(module)
    signature = read_signature(function)
    if not any(isinstance(target, str) for target in signature.writes):
        return []
    params, contract = params_of(module), CallContract.of(function)
    originals = {name: param.tied_to or name for name, param in params.items()}
    written = [originals[target] for target in signature.writes if isinstance(target, str)]
    storages = {params[name].placement.storage for name in written} - {None}
    sharing = [name for name, param in params.items() if param.placement.storage in storages]
    names = list(dict.fromkeys([*written, *sharing]))

    block, taken = function.body.block, {parameter.name for parameter in signature.parameters}
    taken.update(value.name for value in signature.inputs)
    positions: dict[str | None, int] = {}
    for name in names:
        positions[name] = block.insert_arg(params[name].type, len(block.args)).index
        label = name
        while label in taken:
            label += "_state"
        taken.add(label)
        signature.inputs.append(Input(label, params[name].type, placement=params[name].placement))
        signature.parameters.append(Parameter(label, passing="keyword"))
    sweep = Sweep()
    for op in sweep.walk(function):
        if isinstance(op, GetOp) and originals[op.symbol] in positions:
            sweep.replace(op, [block.args[positions[originals[op.symbol]]]])

    def lifted(targets: list[str | int]) -> list[str | int]:
        return [positions.get(originals.get(t), t) if isinstance(t, str) else t for t in targets]

    signature.writes = lifted(signature.writes)
    write_signature(function, signature)
    contract._replace(
        overlaps=list(map(lifted, contract.overlaps)),
        aliased_outputs=list(map(lifted, contract.aliased_outputs)),
    ).store(function)
    return names  # Of the state that the new inputs stand for, in order.
