"""Takes tiny random models of the architectures in transformers through core-aten, and compares them with eager.

python test/sweeps/architectures.py [--onnx] [--modes static dynamic] [--every N] [MODEL_TYPE ...]

`static` is from_torch. `dynamic` is from_transformers, run at other sizes, 1 among them; a decoder goes through a
prompt and further tokens with its cache. An architecture that cannot be built tiny, or fails in eager, is skipped.
"""

import argparse
import collections
import inspect
import signal
import sys
import time
import warnings
from importlib import import_module
from pathlib import Path

import torch
import transformers

import scopeir

sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
from tiny_models import inputs_for, is_decoder, model_types, tiny

SIZES = ((3, 11), (1, 1), (1, 4))


def assert_close(found, expected, mask=None):
    """The first output, apart from padded positions, whose values no one reads."""
    found, expected = found["logits"], expected["logits"]
    if mask is not None:
        found, expected = (logits[mask[:, -logits.shape[1] :].bool()] for logits in (found, expected))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3 * expected.abs().max().item() + 1e-9)


def eager(model, **inputs):
    """None where the model itself fails."""
    try:
        return model(**inputs)
    except Exception:
        return None


def check_static(model, lower):
    run = lower(scopeir.from_torch(model, (), inputs_for(model)))
    inputs = inputs_for(model)
    assert_close(run(**inputs), model(**inputs))


def check_decoder(model, run, has_cache):
    name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
    for batch, length in SIZES:
        inputs = inputs_for(model, batch, length + 4)
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        caches = [transformers.DynamicCache(config=model.config) for _ in range(2)] if has_cache else []
        for start, end in ((0, length), (length, length + 1), (length + 1, length + 4))[
            : 3 if has_cache else 1
        ]:
            step = {"input_ids": inputs["input_ids"][:, start:end], "position_ids": positions[:, start:end]}
            step |= {"attention_mask": inputs["attention_mask"][:, :end], "use_cache": has_cache}
            ours, theirs = [{name: cache} for cache in caches] or ({}, {})
            if (expected := eager(model, **step, **theirs)) is None:
                break
            assert_close(run(**step, **ours), expected, step["attention_mask"])


def check_dynamic(model, lower):
    program = scopeir.from_transformers(model)
    has_cache = "cache = [" in str(program)
    run = lower(program)
    if is_decoder(model) and "attention_mask" in inputs_for(model):
        check_decoder(model, run, has_cache)
        return "with its cache" if has_cache else "without a cache"
    for sizes in SIZES:
        inputs = inputs_for(model, *sizes)
        if (expected := eager(model, **inputs)) is not None:
            assert_close(run(**inputs), expected)


def verdict(check, model, lower):
    try:
        return "right", check(model, lower) or ""
    except AssertionError as error:
        return "WRONG", error
    except scopeir.ScopeIRError as error:
        return "refused", error
    except Exception as error:
        return "CRASH", repr(error)


def out_of_time(*_):
    raise TimeoutError


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--modes", nargs="+", default=["static", "dynamic"], choices=["static", "dynamic"])
    parser.add_argument("--onnx", action="store_true", help="run on ONNX Runtime, in place of core-aten")
    parser.add_argument("--every", type=int, default=1, help="take a sample")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    torch.set_grad_enabled(False)
    signal.signal(signal.SIGVTALRM, out_of_time)

    def lower(program):
        if options.onnx:
            return import_module("onnx_checks").checked_runner(program)
        return program.run_passes("core-aten").to_module()

    counts = collections.defaultdict(collections.Counter)
    for name in options.names or model_types()[:: options.every]:
        start = time.process_time()
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 10)
            model = tiny(name)
            assert model(**inputs_for(model))["logits"].isfinite().all()
        except Exception as error:
            print(f"{name}: skipped: {str(error)[:80]!r}", flush=True)
            continue
        for mode in options.modes:
            signal.setitimer(signal.ITIMER_VIRTUAL, 30)
            word, cause = verdict(check_static if mode == "static" else check_dynamic, model, lower)
            counts[mode][word] += 1
            reason = " ".join(str(cause).split())[:400]
            print(f"{name} {mode} ({time.process_time() - start:.1f} s): {word} {reason}", flush=True)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    for mode, count in counts.items():
        print(f"{mode}: {count['right']} of {count.total()} right;", dict(count))
    return int(any(count["WRONG"] or count["CRASH"] for count in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
