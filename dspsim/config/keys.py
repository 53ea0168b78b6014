"""Dotted keys: how ``--set``, ``compare``, ``sweep`` and a preset's ``base`` change a document."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from dspsim.config.document import MAX_DEPTH, LocatedMapping, SourceLocation
from dspsim.errors import InputError

KeyPath = tuple[str, ...]

_SECTIONS = (
    "network|input|input_shape|preprocess|seed|dtype|platform|mapping|quantization|compression|traffic"
    "|outputs|host_nodes|simulation|stream|tasks"
)
# These paths are followed by a user-defined name, which may contain dots and ends at a known key.
_NAME_TERMINATORS = {
    ("mapping", "layers"): r"(?:split|tile)(?:\.\w+)?|order|buffers|weights",
    ("compression", "layers"): r"threshold|sparsity|codebook_bits|coding",
    ("quantization", "layers"): r"dtype",
    ("compare",): rf"(?:{_SECTIONS})(?:\..+)?",
    ("input_shape",): r"(?!)",
    ("sweep",): r"(?!)",
}
_SHORT_FORM_KEYS = {"platform": "base", "network": "name"}
_EXCLUSIVE_KEYS = {"threshold": "sparsity", "sparsity": "threshold"}


class Override(NamedTuple):
    key: str
    value: Any
    location: SourceLocation


def parse_overrides(mapping: LocatedMapping) -> list[Override]:
    return [Override(key, value, mapping.locations[key]) for key, value in mapping.items()]


def apply_overrides(
    root: LocatedMapping, overrides: Iterable[Override], parent: KeyPath = ()
) -> LocatedMapping:
    """Return a copy of ``root`` with ``overrides``; `platform` and `network` apply first."""
    root, is_expanded = root.copy(), root.is_expanded or not root
    for override in sorted(overrides, key=lambda override: override.key not in _SHORT_FORM_KEYS):
        if override.key.count(".") > MAX_DEPTH:
            raise InputError(
                f"{override.location}: a key has more than {MAX_DEPTH} parts; shorten it"
            )
        _assign_key(root, parent, override)
    root.is_expanded = is_expanded
    return root


def _strip_task(path: KeyPath) -> KeyPath:
    """Return the scenario's path that corresponds to one within a task."""
    return path[2:] if path[:1] == ("tasks",) and len(path) > 2 else path


def _split_key(parent: KeyPath, key: str) -> tuple[str, str]:
    """Split a dotted ``key`` below ``parent`` into its first component and the remainder."""
    if parent[:1] == ("compare",) and len(parent) > 1:
        return key, ""
    if parent in _NAME_TERMINATORS:
        match = re.fullmatch(rf"(.+?)\.({_NAME_TERMINATORS[parent]})", key)
        return (match[1], match[2]) if match else (key, "")
    head, _, remainder = key.partition(".")
    return head, remainder


def _should_merge(path: KeyPath, value: LocatedMapping) -> bool:
    """Return whether ``value`` merges into the mapping at ``path`` or replaces it."""
    if path == ("platform",):
        return "base" not in value
    if path == ("network",):
        return not {"name", "layers"} & value.keys()
    return bool(value) and path not in (("compare",), ("sweep",), ("input_shape",))


def _assign_key(mapping: LocatedMapping, parent: KeyPath, override: Override) -> LocatedMapping:
    """Apply ``override`` to ``mapping`` in place; nested mappings are copied on write."""
    head, remainder = _split_key(parent, override.key)
    path = _strip_task((*parent, head))
    old = mapping.get(head)
    value = override.value
    location = override.location
    if remainder and isinstance(old, list) and head == "layers":
        value = _assign_layer(old, path, override._replace(key=remainder))
    elif remainder:
        value = _assign_key(
            _expand_short_form(mapping, path, location).copy(),
            path,
            override._replace(key=remainder),
        )
        location = mapping.locations.get(head, location)
    elif old is None and parent[:1] == ("platform",) and getattr(value, "is_expanded", False):
        pass  # most of a preset has nothing to merge with
    elif isinstance(value, LocatedMapping) and path[0] != "sweep" and parent[:1] != ("compare",):
        start = (
            _expand_short_form(mapping, path, location)
            if _should_merge(path, value)
            else LocatedMapping(value.location)
        )
        if path[0] == "compression" and all(value.get(key) is not None for key in _EXCLUSIVE_KEYS):
            raise InputError(f"{location}: {head}: has both threshold and sparsity; keep only one")
        value = value if head == "compare" else apply_overrides(start, parse_overrides(value), path)
    elif path[0] == "compression" and head in _EXCLUSIVE_KEYS and value is not None:
        mapping.pop(_EXCLUSIVE_KEYS[head], None)
    return mapping.set_item(head, value, location)


def _expand_short_form(
    mapping: LocatedMapping, path: KeyPath, location: SourceLocation
) -> LocatedMapping:
    """Return the value at ``path`` as a mapping, so that nested keys can be set."""
    old = mapping.get(path[-1])
    if isinstance(old, LocatedMapping):
        return old
    expanded = LocatedMapping(location)
    if old is not None and len(path) == 1 and path[0] in _SHORT_FORM_KEYS:
        key = "layers" if isinstance(old, list) else _SHORT_FORM_KEYS[path[0]]
        expanded.set_item(key, old, mapping.locations[path[0]])
    elif old is not None and path[-2:-1] == ("arithmetic",):
        expanded.set_item("macs_per_cycle", old, mapping.locations[path[-1]])
    return expanded


def _assign_layer(layers: list[Any], path: KeyPath, override: Override) -> list[Any]:
    """Set a key of the item of ``layers`` with the given name or zero-based index."""
    name, _, key = override.key.rpartition(".")
    for index, layer in enumerate(layers):
        if isinstance(layer, LocatedMapping) and name in (str(index), layer.get("name")):
            changed = layer.copy().set_item(key, override.value, override.location)
            return [*layers[:index], changed, *layers[index + 1 :]]
    raise InputError(
        f"{override.location}: {'.'.join(path)}.{override.key}: no such layer; write "
        f"{'.'.join(path)}.LAYER.KEY with a layer's name, or its index from 0"
    )
