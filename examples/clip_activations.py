"""A pass as a plain function, for opt-tool --load-pass-plugin."""

from scopeir import Editor


def clip_activations(editor: Editor, limit: float = 6.0, skip: tuple[str, ...] = ()) -> None:
    """Caps the result of each ReLU."""
    for node in editor.nodes("aten.relu", skip=skip):
        editor.replace(node, node.args["self"].clamp(0, limit))
