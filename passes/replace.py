from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ..core.diagnostics import op_error
from ..core.errors import Diagnostic, ScopeIRError, warn
from .infrastructure.function_pass import edit

if TYPE_CHECKING:
    from ..rewriting.editor import Editor
    from ..rewriting.patterns.match import Match, Miss

_LISTED_MISSES = 5


@dataclass
class ReplaceReport:
    """What the last run of a `Replace` did."""

    matches: list[str] = field(default_factory=list)
    """The layer of each match, in program order."""
    misses: list[Miss] = field(default_factory=list)
    """The places that nearly match, closest first, each with `scope`, `source` and `reason`."""

    def __str__(self) -> str:
        lines = [f"replaced in '{scope}'" if scope else "replaced at the root" for scope in self.matches]
        return "\n".join(
            [f"{len(self.matches)} matches", *lines, *(f"no match {miss}" for miss in self.misses)]
        )


@dataclass(frozen=True)
class Replace(ModulePass):
    """Replaces each computation of `pattern` by `replacement`; both are PyTorch functions of the same arguments.

    `when(match)` is a condition, `only` and `skip` are globs of layers, and `expect` demands a number of matches.
    `check` compares both functions on random inputs. `report` lists the matches, and why near misses failed.
    """

    pattern: Callable[..., Any]
    replacement: Callable[..., Any]
    when: Callable[[Match], bool] | None = field(default=None, kw_only=True)
    only: str | Iterable[str] = field(default=(), kw_only=True)
    skip: str | Iterable[str] = field(default=(), kw_only=True)
    expect: int | None = field(default=None, kw_only=True)
    check: bool = field(default=False, kw_only=True)
    example: tuple[Any, ...] | None = field(default=None, kw_only=True)
    """Arguments that the pattern takes, for one that is too particular about shapes to have them guessed."""
    report: ReplaceReport = field(default_factory=ReplaceReport, init=False, compare=False)

    def __post_init__(self) -> None:
        if not (callable(self.pattern) and callable(self.replacement)):
            raise ScopeIRError(
                "Replace takes two functions of tensors, such as Replace(torch.relu, torch.tanh)"
            )

    def __str__(self) -> str:
        return repr(self)  # It has no spelling in a pipeline string.

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        report = self.report
        report.matches, report.misses = [], []
        edit(ctx, op, self._rewrite)
        count = len(report.matches)
        notes = tuple(f"no match {miss}" for miss in report.misses[:_LISTED_MISSES])
        if self.expect is not None and count != self.expect:
            raise ScopeIRError(Diagnostic(f"Replace found {count} matches, not {self.expect}", notes=notes))
        if self.expect is None and not count:
            warn("\n".join(["Replace found no match", *notes]))

    def _rewrite(self, editor: Editor) -> None:
        from ..rewriting.patterns.checking import check_replacement
        from ..rewriting.patterns.match import Miss
        from ..rewriting.patterns.pattern import number_kind, positional_parameters

        taken = positional_parameters(self.replacement)
        search = editor.search(self.pattern, None if taken is None else len(taken), self.example)
        matches, misses = search.find(self.when, editor.layer_filter(self.only, self.skip))
        self.report.misses += misses
        undeclared = [parameter.name for parameter in search.pattern.parameters if not number_kind(parameter)]
        checked: set[str] = set()
        for match in matches:
            args = list(match.args.values())
            try:
                new = editor.call(self.replacement, *args)
            except ScopeIRError as error:
                # Where the program has a number, the functions may have been meant for a tensor.
                if not any(isinstance(match.args[name], int | float) for name in undeclared):
                    raise op_error(match.ops[0], str(error)) from None
                self.report.misses.insert(0, Miss.at(match.ops[0], str(error)))
                continue
            if (writer := editor.stage.waiting_write()) is not None:
                raise op_error(
                    match.ops[0], f"the replacement writes to an argument, with {writer.name}; copy it first"
                )
            if self.check and (key := repr(args)) not in checked:
                checked.add(key)
                check_replacement(editor, match, self.pattern, self.replacement)
            match.replace(new)
            self.report.matches.append(match.scope)
