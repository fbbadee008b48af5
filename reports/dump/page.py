"""The report as one self-contained HTML page."""

from __future__ import annotations

import json
from operator import itemgetter
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ...core.figures import format_bytes
from .summary import figure_keys, headline_figures, notes, subtitle

_OP_FIELDS = (
    *("name", "kind", "module", "source", "operands", "results", "producers"),
    *("flops", "other_flops", "activation_bytes", "live_bytes", "dynamic", "backward", "ir"),
)
_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["bytes"] = format_bytes


def render_html(info: dict[str, Any]) -> str:
    page = _TEMPLATES.get_template("page.html").render(
        info=info,
        subtitle=subtitle(info),
        summary=headline_figures(info),
        notes=notes(info),
        pickles=info["model"].get("extra_pickles"),
        data=_script_data(info),
    )
    # The model's own text may say `src=`; escaping it lets a plain search prove the page self-contained.
    return page.replace("src=", "src&#61;")


def _script_data(info: dict[str, Any]) -> Markup:
    """What the page's script needs, as JSON that cannot end its element."""
    code_indices = {name: index for index, name in enumerate(info["code"])}
    keys = [*figure_keys(info), "size_dependent"]
    modules = [
        {
            **module,
            "code": code_indices.get(module["code"]),
            **{
                reach: {key: module[reach][key] for key in keys if key in module[reach]}
                for reach in ("own", "total")
            },
        }
        for module in info["modules"]
    ]
    # Rows, not objects: the page of a large graph is half the size.
    ops = list(map(itemgetter(*_OP_FIELDS), info["graph"]["ops"])) if info["graph"] else []
    text = json.dumps({"modules": modules, "op_fields": _OP_FIELDS, "ops": ops}, separators=(",", ":"))
    return Markup(text.replace("<", "\\u003c").replace("src=", "src\\u003d"))
