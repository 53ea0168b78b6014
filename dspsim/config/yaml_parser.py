"""Parse YAML into plain values, with the source location of each key."""

import contextlib
import json
import os
import re
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer, MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from dspsim.config.document import (
    MAX_DEPTH,
    MAX_VALUES,
    LocatedMapping,
    SourceLocation,
    iterate_leaves,
)
from dspsim.errors import InputError

MAX_BYTES = 1 << 20
_YAML_VALUE = re.compile(r"""[\[{"'].*|[-+]?\.?\w[\w.+-]*|""", re.DOTALL)
_MAX_NUMBER_LENGTH = 100
# The values of these keys are names, in which 1.10, 007 and true keep their spelling.
_NAME_KEY = re.compile(
    r"(?:.*\.)?(?:name|baseline|base|origin|network|platform|library|launch|calibration|outputs"
    r"|host_nodes|input|inputs|from)"
)
_CORE_TAG_PREFIX = "tag:yaml.org,2002:"


def read_yaml(path: Path) -> LocatedMapping:
    """Read the top-level mapping of the YAML file at ``path``."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: over the limit of 1 MiB for YAML; give large networks as ONNX")
    mapping = _parse_yaml(data, SourceLocation(str(path), path.parent, 1))
    if not isinstance(mapping, LocatedMapping):
        raise InputError(f"{path}: holds no keys; write lines such as `network: c3d`")
    return mapping


def parse_cli_value(text: str, location: SourceLocation, key: str = "") -> Any:
    """Parse ``text`` as a YAML list, mapping or scalar; return other text unchanged."""
    text = text.strip()
    return _parse_yaml(os.fsencode(text), location, key) if _YAML_VALUE.fullmatch(text) else text


def format_cli_value(value: Any) -> str:
    """Return the text that ``parse_cli_value`` parses to ``value``."""
    with contextlib.suppress(InputError):
        if (
            isinstance(value, str)
            and value.isprintable()
            and parse_cli_value(value, SourceLocation("")) == value
        ):
            return value
    text = json.dumps(value, ensure_ascii=False)
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


@lru_cache(maxsize=32)
def _parse_yaml(data: bytes, location: SourceLocation, root_key: str = "") -> Any:
    reader = _NodeReader(location)
    try:
        node = reader.yaml.compose(data)
        value = None if node is None else reader.read_value(node, 0, root_key)
    except MaxDepthExceededError as error:
        raise reader.make_depth_error(error.problem_mark) from None
    except _ValueLimitError as error:
        raise InputError(
            f"{reader.get_location(error.problem_mark)}: more than {MAX_VALUES:,} keys and "
            "values, the limit once aliases are expanded; use fewer, and give a large "
            "network as ONNX"
        ) from None
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, [error.context, error.problem]))
        remedy = "check the brackets and quotes, and indent with spaces"
        if "\N{NO-BREAK SPACE}".encode() in data:
            remedy = "replace its non-breaking spaces with plain ones"
        raise InputError(
            f"{reader.get_location(mark)}: not valid YAML: {cause}; {remedy}"
        ) from None
    except (AssertionError, ValueError, OverflowError) as error:
        # ruamel.yaml raises these for a %YAML version and for an escape beyond Unicode.
        cause = "%YAML must be 1.1 or 1.2" if isinstance(error, AssertionError) else str(error)
        raise InputError(
            f"{reader.get_location(reader.yaml.reader.get_mark())}: not valid YAML: {cause}; "
            "correct the directive or the escape sequence"
        ) from None
    except YAMLError:
        raise InputError(f"{location.source}: not YAML text; save it as UTF-8") from None
    seen: dict[str, SourceLocation] = {}
    for key, key_location in iterate_leaves(value):
        if key in seen:  # once nested and once dotted
            raise _make_duplicate_error(key, key_location, seen[key])
        seen[key] = key_location
    return value


def _make_duplicate_error(key: str, location: SourceLocation, first: SourceLocation) -> InputError:
    suffix = f" (first on line {first.line})" if first.line else ""
    return InputError(f"{location}: duplicate key '{key}'{suffix}; keep only one")


class _ValueLimitError(MarkedYAMLError):
    pass


class _LimitedComposer(Composer):
    """Abort at ``MAX_VALUES`` nodes, so that the rest of a large file is never parsed."""

    value_count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.value_count += 1
        if self.value_count > MAX_VALUES:
            raise _ValueLimitError(problem_mark=self.parser.peek_event().start_mark)
        return super().compose_node(parent, index)


class _NodeReader:
    """Convert YAML nodes to values. Only core scalar tags are constructed."""

    def __init__(self, location: SourceLocation) -> None:
        self.location = location
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Composer, self.yaml.max_depth = _LimitedComposer, MAX_DEPTH
        self.yaml.composer.warn_double_anchors = False
        self.value_count = 0

    def get_location(self, mark: Any) -> SourceLocation:
        return replace(self.location, line=mark.line + 1) if self.location.line else self.location

    def make_depth_error(self, mark: Any) -> InputError:
        return InputError(
            f"{self.get_location(mark)}: nested more than {MAX_DEPTH} deep; flatten it"
        )

    def read_value(self, node: Node, depth: int, key: str) -> Any:
        self.value_count += 1
        if depth > MAX_DEPTH:
            raise self.make_depth_error(node.start_mark)
        if self.value_count > MAX_VALUES:
            raise _ValueLimitError(problem_mark=node.start_mark)
        tag = str(node.tag).removeprefix(_CORE_TAG_PREFIX)
        if isinstance(node, MappingNode) and tag == "map":
            return self.read_mapping(node, depth + 1)
        if isinstance(node, SequenceNode) and tag == "seq":
            return [self.read_value(item, depth + 1, key) for item in node.value]
        if isinstance(node.value, str) and tag in ("str", "timestamp", "value", "merge"):
            return node.value
        if tag not in ("int", "float", "bool", "null"):
            raise InputError(
                f"{self.get_location(node.start_mark)}: the tag {tag} is not read; remove it"
            )
        if len(node.value) <= _MAX_NUMBER_LENGTH:
            with contextlib.suppress(ValueError, LookupError, YAMLError):
                value = self.yaml.constructor.construct_object(node)
                is_respelled = tag == "bool" or (tag != "null" and str(value) != node.value)
                return node.value if is_respelled and _NAME_KEY.fullmatch(key) else value
        raise InputError(
            f"{self.get_location(node.start_mark)}: {node.value!r:.40} is not a valid {tag}; "
            "correct it, or quote it if it is text"
        )

    def read_mapping(self, node: MappingNode, depth: int) -> LocatedMapping:
        mapping, merged = LocatedMapping(self.get_location(node.start_mark)), []
        self.value_count += len(node.value)
        for key, item in node.value:
            location = self.get_location(key.start_mark)
            value = self.read_value(item, depth, str(key.value))
            if not isinstance(key.value, str):
                raise InputError(f"{location}: a key must be text; quote it")
            if key.value in mapping:
                raise _make_duplicate_error(key.value, location, mapping.locations[key.value])
            if str(key.tag) == _CORE_TAG_PREFIX + "merge":
                merged += value if isinstance(value, list) else [value]
            else:
                mapping.set_item(key.value, value, location)
        for other in merged:
            if not isinstance(other, LocatedMapping):
                raise InputError(f"{mapping.location}: << takes a mapping, such as an alias of one")
            for name in [name for name in other if name not in mapping]:
                mapping.set_item(name, other[name], other.locations[name])
        return mapping
