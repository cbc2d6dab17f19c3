"""Parsing YAML 1.2 within size limits, with the line and column of every key and value."""

import json
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from rewardsim_tf.core.errors import RewardSimError, format_value, wrap_errors

MAX_DEPTH = 32
MAX_NODE_COUNT = 100_000
MAX_CHARACTER_COUNT = 1_000_000

type KeyPath = tuple[str, ...]

_TAG_PREFIX = "tag:yaml.org,2002:"
_SUPPORTED_TAGS = ("null", "bool", "int", "float", "str", "seq", "map", "merge")
# YAML 1.1 types that ruamel.yaml still resolves, for `2024-01-31` and `=`. In 1.2 both are text.
_TEXT_TAGS = ("timestamp", "value")
# A dot separates names down to this depth. Deeper keys belong to the value of `env.args.<name>`.
_MAX_DOTTED_DEPTH = 3
_ESCAPED_WINDOWS_PATH = re.compile(r"[A-Za-z]:[\x00-\x1f\x85\xa0\u2028\u2029]")
_NON_ASCII_SPACE = re.compile(r"[^\S\x00-\x7f]")
_DEPTH_MESSAGE = f"values are nested over {MAX_DEPTH} levels deep, or an alias refers to itself."
_ENCODING_HINT = "Save the file as UTF-8 text."


class Location(NamedTuple):
    """The positions of a key and of its value, as `<origin>, line <n>, column <n>`."""

    key: str
    value: str


@dataclass(frozen=True)
class Document:
    """A parsed YAML document.

    Attributes:
        value: dicts, lists and scalars. None if the document is empty.
        locations: by key path, with dotted keys split and list indices as text. The path of the
            root is `()`.
    """

    value: Any
    locations: dict[KeyPath, Location] = field(default_factory=dict)


def parse_document(content: str | bytes, origin: str) -> Document:
    """Parse one YAML document, or raise a RewardSimError that names the line and column.

    Args:
        content: text, or bytes in UTF-8, UTF-16 or UTF-32.
        origin: the name of the file or option, for error messages.
    """
    text = content if isinstance(content, str) else _decode_text(content, origin)
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    yaml.composer.warn_double_anchors = False
    with wrap_errors(f"{origin} is not valid YAML"):
        try:
            if (root := yaml.compose(text)) is None:
                return Document(None)
            checker = _NodeChecker(yaml, origin)
            checker.check_node(root)
            checker.record_locations(root, root, ())
            return Document(yaml.constructor.construct_document(root), checker.locations)
        except ReaderError as error:
            raise RewardSimError(
                f"{_format_end_position(origin, text[: error.position])}: the control character "
                f"U+{error.character:04X} is not valid YAML. {_ENCODING_HINT}"
            ) from None
        except MarkedYAMLError as error:
            raise RewardSimError(_describe_syntax_error(error, text, origin)) from None


class _NodeChecker:
    """Validates the node graph before it is constructed, which would expand every alias."""

    def __init__(self, yaml: YAML, origin: str) -> None:
        self.locations: dict[KeyPath, Location] = {}
        self._constructor, self._origin = yaml.constructor, origin
        self._node_count = self._character_count = 0
        self._leaf_paths: set[KeyPath] = set()

    def check_node(self, node: Node, depth: int = 1) -> None:
        """Check the size of `node` with its aliases expanded, its tags and its scalars."""
        self._node_count += 1
        self._character_count += len(node.value) if isinstance(node, ScalarNode) else 0
        if depth > MAX_DEPTH:
            raise self._make_error(node, _DEPTH_MESSAGE)
        if self._node_count > MAX_NODE_COUNT or self._character_count > MAX_CHARACTER_COUNT:
            raise self._make_error(
                node,
                f"with its aliases expanded, the document exceeds the limit of {MAX_NODE_COUNT:,} "
                f"values or {MAX_CHARACTER_COUNT:,} characters.",
            )
        if _get_tag(node) in _TEXT_TAGS:
            node.tag = f"{_TAG_PREFIX}str"
        if _get_tag(node) not in _SUPPORTED_TAGS:
            raise self._make_error(node, f"the tag {format_value(node.tag)} is not supported.")
        if isinstance(node, ScalarNode):
            self._check_scalar(node)
        elif isinstance(node, MappingNode):
            for key, value in node.value:
                if not isinstance(key, ScalarNode):
                    raise self._make_error(key, "expected a name as the key, got a collection.")
                self.check_node(key, depth + 1)
                self.check_node(value, depth + 1)
        else:
            for item in node.value:
                self.check_node(item, depth + 1)

    def record_locations(self, key: Node, value: Node, path: KeyPath) -> None:
        """Record the location of `path` and of its descendants. Reject a path that is set twice."""
        location = Location(self._format_position(key), self._format_position(value))
        is_leaf = not isinstance(value, MappingNode) and _get_tag(value) != "null"
        if path in self._leaf_paths or (is_leaf and path in self.locations):
            raise self._make_duplicate_error(key, path)
        self.locations.setdefault(path, location)
        if isinstance(value, MappingNode):
            self._record_entries(value, path)
        elif not isinstance(value, ScalarNode):
            for index, item in enumerate(value.value):
                self.record_locations(item, item, (*path, str(index)))
        if is_leaf:
            self._leaf_paths.add(path)

    def _record_entries(self, mapping: MappingNode, path: KeyPath) -> None:
        for key, value in mapping.value:
            if _get_tag(key) == "merge":
                continue
            *parents, name = key.value.split(".") if len(path) < _MAX_DOTTED_DEPTH else [key.value]
            if len(path) + len(parents) > MAX_DEPTH:
                raise self._make_error(key, _DEPTH_MESSAGE)
            parent_path, position = path, self._format_position(key)
            for parent in parents:
                parent_path = (*parent_path, parent)
                if parent_path in self._leaf_paths:
                    raise self._make_duplicate_error(key, parent_path)
                self.locations.setdefault(parent_path, Location(position, position))
            self.record_locations(key, value, (*parent_path, name))

    def _check_scalar(self, node: ScalarNode) -> None:
        if node.style == '"' and _ESCAPED_WINDOWS_PATH.match(node.value):
            raise self._make_error(
                node,
                "in double quotes a backslash starts an escape sequence. Write a Windows path in "
                "single quotes.",
            )
        if _get_tag(node) in ("bool", "int", "float"):
            try:
                self._constructor.construct_object(node)
            except ValueError, LookupError:
                raise self._make_error(
                    node,
                    f"{format_value(node.value)} is not a valid {_get_tag(node)}. Quote it if it "
                    "is text.",
                ) from None

    def _format_position(self, node: Node) -> str:
        return _format_mark(self._origin, node.start_mark)

    def _make_error(self, node: Node, message: str) -> RewardSimError:
        return RewardSimError(f"{self._format_position(node)}: {message}")

    def _make_duplicate_error(self, key: Node, path: KeyPath) -> RewardSimError:
        first_position = self.locations[path].key.removeprefix(f"{self._origin}, ")
        return self._make_error(
            key, f"duplicate key {format_value('.'.join(path))}, first set at {first_position}."
        )


def _get_tag(node: Node) -> str:
    return str(node.tag).removeprefix(_TAG_PREFIX)


def _decode_text(content: bytes, origin: str) -> str:
    try:
        # YAML 1.2 specifies the same encodings, and the same rule for selecting one, as JSON.
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        prefix = error.object[: error.start].decode(error.encoding, "replace")
        raise RewardSimError(
            f"{_format_end_position(origin, prefix)}: the byte 0x{error.object[error.start]:02X} "
            f"is not valid {error.encoding.upper()}. {_ENCODING_HINT}"
        ) from None


def _describe_syntax_error(error: MarkedYAMLError, text: str, origin: str) -> str:
    position = _format_mark(origin, error.problem_mark or error.context_mark)
    if isinstance(error, MaxDepthExceededError):
        return f"{position}: {_DEPTH_MESSAGE}"
    problem = str(error.problem or error.context)[:200]
    if error.problem and error.context and (mark := error.context_mark):
        problem += f" ({error.context} at line {mark.line + 1}, column {mark.column + 1})"
    hint = " Use spaces instead of tabs." if r"'\t'" in problem else ""
    if match := _NON_ASCII_SPACE.search(text):
        space_position = _format_end_position("", text[: match.start()]).removeprefix(", ")
        hint += f" Replace the non-ASCII space U+{ord(match[0]):04X} at {space_position}."
    return f"{position}: not valid YAML: {problem}.{hint}"


def _format_mark(origin: str, mark: Any) -> str:
    return f"{origin}, line {mark.line + 1}, column {mark.column + 1}"


def _format_end_position(origin: str, prefix: str) -> str:
    """Return the position of the character that follows `prefix`."""
    lines = re.split(r"\r\n?|\n", prefix.removeprefix("\ufeff"))
    return f"{origin}, line {len(lines)}, column {len(lines[-1]) + 1}"
