"""`gradients=True` against autograd, as captured and through core-aten. Exits with 1 if a result is wrong.

python test/sweeps/autograd.py ops [NAME...]      each op-database entry that supports autograd
python test/sweeps/autograd.py models [TYPE...]   transformers architectures in training mode, static and dynamic
"""

import collections
import copy
import sys
import warnings
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))

import torch
from gradients import assert_matches_autograd
from torch import nn
from torch.utils._pytree import tree_leaves

import scopeir

MODEL_TYPES = "gpt2 llama bert t5 bart opt gemma2 mixtral qwen3 vit resnet convnext"
TOLERANCES = {"rtol": 2e-3, "atol": 2e-4}


class Loss(nn.Module):
    """The floating-point inputs of a case become parameters."""

    def __init__(self, model, tensors):
        super().__init__()
        self.model, self.tensors = model, tensors
        self.learned = nn.ParameterDict(
            {str(i): nn.Parameter(t) for i, t in enumerate(tensors) if t.requires_grad}
        )

    def forward(self):
        inputs = [self.learned[str(i)] * 1 if t.requires_grad else t for i, t in enumerate(self.tensors)]
        results = [leaf for leaf in tree_leaves(self.model(*inputs)) if getattr(leaf, "requires_grad", False)]
        parts = [torch.view_as_real(each.resolve_conj()) if each.is_complex() else each for each in results]
        return sum((each.flatten() * torch.arange(each.numel()).cos()).sum() for each in parts)


def op_cases(names):
    import op_database_cases as database

    for info in database.common_methods_invocations.op_db:
        is_supported = info.supports_autograd and torch.float32 in info.supported_backward_dtypes("cpu")
        if not is_supported or info.has_nondeterministic_output or (names and info.full_name not in names):
            continue
        samples = database._chosen(
            info.full_name,
            lambda info=info: info.sample_inputs("cpu", torch.float32, requires_grad=True, set_seed=False),
            2,
            lambda sample: sample.input,
        )
        functions = [info.op, info.inplace_variant if info.supports_inplace_autograd else None]
        for sample, function in zip(samples, functions):
            call = (sample.input, *sample.args), sample.kwargs
            function = info.op if function is None or sample.broadcasts_input else function
            tensors = [t.detach().requires_grad_(t.requires_grad) for t in database._tensors(call)]
            model = database.Model(database.Call(function), call)
            yield info.full_name, (lambda m=model, t=tensors: Loss(m, copy.deepcopy(t))), [()], {}


def model_cases(model_types):
    from tiny_models import inputs_for, tiny

    for model_type in model_types or MODEL_TYPES.split():
        model = tiny(model_type)

        def call(batch, length, model=model):
            inputs = inputs_for(model, batch, length)
            tokens = inputs.get("decoder_input_ids", inputs.get("input_ids"))
            return inputs | {"labels": torch.arange(batch) % 2 if tokens is None else tokens.clone()}

        first = call(2, 7)
        sizes = {
            name: {0: "batch"} | ({1: "length"} if value.dim() == 2 else {})
            for name, value in first.items()
            if isinstance(value, torch.Tensor)
        }
        build = lambda model=model: copy.deepcopy(model).train()  # noqa: E731
        yield model_type, build, [first, call(2, 7)], {}
        yield f"{model_type}, dynamic", build, [first, call(3, 5), call(1, 4)], {"dynamic_shapes": sizes}


def outcome(build, calls, passes, options):
    try:
        assert_matches_autograd(build, calls, passes, tolerances=TOLERANCES, **options)
    except scopeir.ScopeIRError as error:
        return "refused", error
    except AssertionError as error:
        return "wrong", error
    except Exception as error:
        return "crashed", f"{type(error).__name__}: {error}"
    return "right", ""


def main(kind, *names):
    counts = collections.Counter()
    for name, build, calls, options in {"ops": op_cases, "models": model_cases}[kind](names):
        if kind == "ops":
            try:
                build()().backward()
            except Exception:
                continue  # Eager has no gradient for this sample.
        for passes in ("", "core-aten"):
            verdict, why = outcome(build, calls, passes, options)
            counts[passes or "captured", verdict] += 1
            if verdict != "right":
                print(name, passes, verdict, " ".join(str(why).split())[:250], sep=" | ", flush=True)
                break
    print(*(f"{stage}: {count} {verdict}" for (stage, verdict), count in sorted(counts.items())), sep="\n")
    return any(verdict in ("wrong", "crashed") for _, verdict in counts)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sys.exit(main(*sys.argv[1:]))
