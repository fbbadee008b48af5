from ..rewriting.editor import Editor


def remove_unused_weights(editor: Editor) -> None:
    """Removes the parameters, buffers and constants that no op reads and no call writes.

    Their names leave the `state_dict`. Run `dce` first, to remove the reads whose results nothing needs.
    """
    editor.remove_unread(editor.weight_names)
