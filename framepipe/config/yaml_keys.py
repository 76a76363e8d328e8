"""YAML text into plain keys and values, with the line of each.

PyYAML only parses here. Values are built from its nodes, because its own rules read the folder
`2011_09_26` as a number, `0010` as 8 and `1e10` as text, and let a repeated key win unseen.
"""

import re
from typing import Any, NoReturn

import yaml

from framepipe.errors import ConfigError
from framepipe.wording import quoted

Key = tuple[str | int, ...]

MAX_BYTES = 16_000_000
MAX_DEPTH = 32
MAX_ALIASED_VALUES = 10_000

_TEXT_KEYS = re.compile(
    r"(mix/[^/]+/)?("
    r"(preset|name|from|root|(img|depth|extra/[^/]+|output/[^/]+|camera/poses)(/path|/key)?"
    r"|pair/(list|columns))(/\d+)?|camera(/path|(/depth)?/intrinsics(/path)?)?)"
)
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}(_[0-9]{3}){0,9}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?\.inf|\.nan", re.IGNORECASE)
_BOOLS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# What a backslash and a letter become between double quotes.
ESCAPED = re.compile("[\x00-\x1f\x85\u2028\u2029]")
_BACKSLASHES = "Between double quotes a backslash is an escape. Write the path with / or in 'single quotes'."


def parse_yaml(text: str, origin: str, at: Key = ()) -> tuple[Any, dict[Key, int]]:
    """The value that `text` gives the key `at`, and the line of every key in it."""
    try:
        node = _Composer(text).get_single_node()
    except yaml.YAMLError as error:
        raise _syntax_error(error, text, origin) from None
    builder = _Builder(origin)
    return None if node is None else builder.build(node, at), builder.lines


class _Composer(yaml.SafeLoader):
    depth = 0

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        # The scanner runs ahead of the composer, and slows with the square of the depth.
        self._limit(self.flow_level)
        super().fetch_flow_collection_start(TokenClass)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        self._limit(self.depth)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def _limit(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(None, None, f"it nests over {MAX_DEPTH} deep", self.get_mark())


class _Builder:
    def __init__(self, origin: str) -> None:
        self.origin = origin
        self.lines: dict[Key, int] = {}
        self.seen: set[int] = set()
        self.aliased = 0

    def build(self, node: yaml.Node, key: Key, depth: int = 0) -> Any:
        self.aliased += id(node) in self.seen
        self.seen.add(id(node))
        if self.aliased > MAX_ALIASED_VALUES or depth > MAX_DEPTH:
            self.fail(node, "its aliases expand without bound", "Write the values out.")
        if not node.tag.startswith("tag:yaml.org,2002:") or "python" in node.tag:
            self.fail(node, f"the tag {node.tag} is not supported", "Write a plain value, or quote it.")
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode):
            return self.mapping(node, key, depth + 1)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, (*key, n), depth + 1) for n, item in enumerate(node.value)]
        return self.scalar(node, key)

    def mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, value in node.value:
            if not isinstance(name, yaml.ScalarNode):
                self.fail(name, "a key must be a word", "Put a path that starts with { or [ in 'quotes'.")
            if name.value == "<<":
                for part in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(part, yaml.MappingNode):
                        self.fail(part, "<< merges only mappings", "Give it an alias of a mapping.")
                    merged.update(self.build(part, key, depth))
                continue
            inner = (*key, name.value)
            if name.value in own:
                self.fail(name, f"{name.value} is already set on line {self.lines[inner]}", "Remove one.")
            self.lines[inner] = name.start_mark.line + 1
            own[name.value] = self.build(value, inner, depth)
        return merged | own

    def scalar(self, node: Any, key: Key) -> Any:
        text: str = node.value
        is_path = _TEXT_KEYS.fullmatch("/".join(map(str, key)))
        if is_path and node.style == '"' and ESCAPED.search(text):
            self.fail(node, f"the path {quoted(text)} holds a control character", _BACKSLASHES)
        if node.style is not None:
            return text
        if text in ("", "~", "null", "Null", "NULL"):
            return None
        if text[0] in "\u2018\u201c\u201e" and text[-1] in "\u2019\u201d\u201c":
            self.fail(node, f"{text} is in curly quotes", "Use 'straight' ones.")
        if is_path:
            return text
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text.lower().replace(".inf", "inf").replace(".nan", "nan"))
        return _BOOLS.get(text.lower(), text)

    def fail(self, node: yaml.Node, fault: str, advice: str) -> NoReturn:
        raise ConfigError(f"{self.origin}, line {node.start_mark.line + 1}: {fault}", advice)


def _syntax_error(error: yaml.YAMLError, text: str, origin: str) -> ConfigError:
    lines = text.split("\n")
    if isinstance(error, yaml.MarkedYAMLError) and (mark := error.problem_mark or error.context_mark):
        # An unclosed bracket or quote is noticed lines after it opens.
        unclosed = error.context_mark if re.search("flow|quoted|simple key", error.context or "") else None
        number, problem = min((unclosed or mark).line, len(lines) - 1), error.problem
        if error.context and "single document" in error.context:
            problem = "a second document starts here"
    else:
        number, problem = text.count("\n", 0, getattr(error, "position", 0)), "it holds a control character"
    line = lines[number]
    if re.search(r'"[^"]*\\', line):
        advice = _BACKSLASHES
    elif "\t" in line:
        advice = "Use spaces, not tabs."
    elif re.search(r"(^|[:,\[-]\s*)[*%@`]|[^\s:,\[{][{\[]|[}\]][\w/.]", line):
        advice = "Put a path that starts with * or %, or holds brackets, in 'single quotes'."
    else:
        advice = "Check the indentation, the brackets, and that a space follows each key's colon."
    return ConfigError(f"{origin}, line {number + 1}: not valid YAML: {problem}", line.strip()[:200], advice)
