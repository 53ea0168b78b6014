"""The error message for a model with unsupported nodes."""

import json
import textwrap
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from dspsim.errors import escape_control_characters

_MAX_REASON_COUNT = 5
_MAX_NAME_COUNT = 4
_MAX_CUT_CHARACTERS = 400
_LINE_WIDTH = 100

type Dataflow = Iterable[tuple[str, Sequence[str], Sequence[str]]]
"""Each node's name, inputs and outputs, in topological order."""


def find_cut(
    dataflow: Dataflow, inputs: Collection[str], unsupported: Collection[str]
) -> list[str]:
    """Return the computed tensors that the ``unsupported`` nodes and their descendants read."""
    runnable, blocked, cut = set(inputs), set[str](), dict[str, None]()
    for name, node_inputs, node_outputs in dataflow:
        if name in unsupported or not blocked.isdisjoint(node_inputs):
            blocked.update(filter(None, node_outputs))
            cut.update({x: None for x in node_inputs if x in runnable and x not in inputs})
        elif not runnable.isdisjoint(node_inputs):
            runnable.update(filter(None, node_outputs))
    return list(cut)


def _shorten_name(name: str) -> str:
    name = escape_control_characters(name)
    return name if len(name) <= 40 else f"...{name[-37:]}"


def _format_nodes(names_by_op: Mapping[str, Sequence[str]]) -> str:
    names_per_op = max(1, _MAX_NAME_COUNT // len(names_by_op))
    parts = []
    for op, names in list(names_by_op.items())[:_MAX_NAME_COUNT]:
        listed = ", ".join(f"'{_shorten_name(name)}'" for name in names[:names_per_op])
        suffix = f" and {len(names) - names_per_op} more" if len(names) > names_per_op else ""
        parts.append(f"{_shorten_name(op)} {listed}{suffix}")
    if omitted_count := len(names_by_op) - len(parts):
        parts.append(f"{omitted_count} more operators")
    return "; ".join(parts)


def format_unsupported(nodes: Mapping[tuple[str, str], Sequence[str]], cut: Sequence[str]) -> str:
    """Group ``nodes``, which are names by operator and reason, by reason, within one screen."""
    groups: dict[str, dict[str, Sequence[str]]] = defaultdict(dict)
    for (op, reason), names in nodes.items():
        groups[reason][op] = names
    counts = [sum(map(len, group.values())) for group in groups.values()]
    lines = [f"{sum(counts)} of its nodes cannot run:"]
    for reason, group in list(groups.items())[:_MAX_REASON_COUNT]:
        reason = textwrap.shorten(escape_control_characters(reason), 2 * _LINE_WIDTH)
        lines += [f"- {reason}:", f"    {_format_nodes(group)}"]
    if omitted := counts[_MAX_REASON_COUNT:]:
        lines.append(f"- {sum(omitted)} more nodes, for {len(omitted)} other reasons")
    setting = f"outputs: {json.dumps(list(cut))}"
    if not cut:
        lines.append("Replace these nodes in the model.")
    elif len(setting) <= _MAX_CUT_CHARACTERS:
        lines.append(f"Replace these nodes, or run the part before them by setting {setting}")
    else:
        lines.append("Replace these nodes, or set outputs to tensors that precede them.")
    return "\n".join(lines)
