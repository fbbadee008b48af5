"""Lets the source of a model zoo import. Nothing is downloaded."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .tracing.applying import refusal
from .tracing.unsupported import refuse_missing


def pretrained(url: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def decorate(build: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(build)
        def build_untrained(pretrained: bool = False, **kwargs: Any) -> Any:
            if pretrained:
                raise refusal(
                    "`pretrained=True` is not supported", f"give `load_state_dict` the arrays in {url}"
                )
            return build(**kwargs)

        return build_untrained

    return decorate


__getattr__ = refuse_missing(globals())
