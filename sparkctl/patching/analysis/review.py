"""Tells which patch set brought each fault of the composed result."""

from collections import defaultdict
from dataclasses import dataclass

from sparkctl.patching.analysis.findings import FaultFinder, Finding
from sparkctl.patching.changes import Files
from sparkctl.patching.stack import Layer, Stack
from sparkctl.patching.tree import Tree

_MAX_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Review:
    """Texts by the patch set's position in the release."""

    faults: dict[int, str]
    notes: dict[int, str]


class Reviewer:
    def __init__(self, tree: Tree, pristine: Files) -> None:
        self._finder = FaultFinder(tree, pristine)

    def review(self, stack: Stack) -> Review:
        findings = self._finder.find(stack.changed())
        faults = defaultdict(list)
        for fault in findings.faults:
            layers = [layer for layer in stack.layers if layer.changed(fault.caused_in)]
            *earlier, culprit = self._up_to_culprit(fault, layers, stack)
            faults[culprit.position].append(_report(fault, stack, culprit, earlier))
        notes = {
            layer.position: f"names and imports in {path} were not checked: "
            "the controller's Python can't parse it"
            for path in findings.unread
            for layer in stack.layers
            if layer.changed(path)
        }
        return Review({at: "\n".join(x[:_MAX_FAULTS_SHOWN]) for at, x in faults.items()}, notes)

    def _up_to_culprit(self, fault: Finding, layers: list[Layer], stack: Stack) -> list[Layer]:
        """The file's layers, as far as the first after which it has the fault."""
        for count, layer in enumerate(layers[:-1], 1):
            so_far = {**stack.changed(), fault.caused_in: layer.after[fault.caused_in]}
            faults = self._finder.find(so_far, only=fault.caused_in).faults
            if any(_is_same(fault, other) for other in faults):
                return layers[:count]
        return layers


def _is_same(fault: Finding, other: Finding) -> bool:
    """A syntax error's message can quote line numbers, and a file has only one."""
    return fault == other or all(f.message.startswith("syntax error") for f in (fault, other))


def _report(fault: Finding, stack: Stack, culprit: Layer, earlier: list[Layer]) -> str:
    lines = [f"{culprit.name}: {fault.path}:{fault.line}: {fault.message}"]
    if fault.removed_from:
        return f"{lines[0]}\n  {culprit.name} takes it away, by its change to {fault.removed_from}"
    for quoted in (stack.files[fault.path] or b"").splitlines()[fault.line - 1 : fault.line]:
        lines.append(f"    {fault.line:5} | {quoted.decode(errors='replace')[:200]}")
    if earlier:
        lines.append(f"  this file is changed first by {', '.join(x.name for x in earlier)}")
    for layer in stack.layers:
        if layer is not culprit and any(map(layer.changed, fault.imported)):
            lines.append(f"  that module is changed by {layer.name}")
    return "\n".join(lines)
