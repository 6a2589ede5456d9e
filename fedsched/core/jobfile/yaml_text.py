"""Parses YAML 1.2 into plain values, from ruamel's node tree, so that no tag ever constructs an object."""

from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.scanner import Scanner

from fedsched.core.jobfile.layout import Layout, repeated_key
from fedsched.core.spec.faults import KeyPath
from fedsched.core.spec.values import MAX_DEPTH, TOO_DEEP, Budget, Unreadable, check_bounds, describe

# YAML is parsed a hundred times more slowly than JSON.
MAX_YAML_CHARACTERS = 2**20

_CORE_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = ("str", "timestamp", "value", "merge", "yaml")


def parse_yaml(text: str) -> tuple[Any, Layout]:
    if len(text) > MAX_YAML_CHARACTERS:
        raise Unreadable(
            f"The file is not JSON, and YAML may have at most {MAX_YAML_CHARACTERS:,} characters.",
            "Write a job of this size as JSON.",
        )
    # Each of these marks stands for a value, and counting them spares seconds of parsing.
    check_bounds(0, max(text.count(","), text.count("- "), text.count(": ")), 0, None)
    builder = _Builder()
    try:
        if (root := _compose(text)) is None:
            return None, builder.layout
        _measure(root, 0, {})
        return builder.build(root, ()), builder.layout
    except RecursionError:
        raise Unreadable(TOO_DEEP, "Flatten them, and let no value contain itself.") from None


class _ShallowScanner(Scanner):
    """Limits nesting while scanning, which takes time quadratic in the number of open brackets."""

    def fetch_flow_collection_start(self, *args: Any, **kwargs: Any) -> None:
        if self.flow_level > MAX_DEPTH:
            raise Unreadable(TOO_DEEP, line=self.reader.line + 1)
        super().fetch_flow_collection_start(*args, **kwargs)


def _compose(text: str) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Scanner = _ShallowScanner
    yaml.composer.warn_double_anchors = False
    try:
        return yaml.compose(text)
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        said = ", ".join(part for part in (error.context, error.problem) if part)[:200]
        hint = ""
        if mark and text.startswith("\t", mark.index):
            hint = "Indent with spaces, not tabs."
        elif mark and text.startswith("```", mark.index):
            hint = "Remove the ``` lines around the job."
        elif mark and "\xa0" in "".join(text.split("\n")[max(mark.line - 1, 0) : mark.line + 1]):
            hint = "Retype the spaces on this line and the one above: one is a no-break space."
        elif mark and "${" in "".join(text.split("\n")[mark.line : mark.line + 1]):
            hint = 'Inside { } or [ ], put a placeholder in quotes: "${params.KEY}".'
        elif mark and text[mark.index : mark.index + 1] == "@":
            hint = 'Put a word that begins with @ in quotes: "@NAME".'
        raise Unreadable(f"This is not valid YAML: {said}.", hint, mark and mark.line + 1) from None
    except (YAMLError, ValueError, OverflowError, AssertionError):
        # ruamel raises the last three for an escape beyond Unicode and for an unknown %YAML version.
        raise Unreadable(
            "This is not valid YAML: it holds a control character, or an unknown escape or directive.",
            "Save it as plain UTF-8 text.",
        ) from None


def _measure(node: Any, depth: int, known: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """The values and characters that a node stands for. Each node is visited once, however many aliases it has."""
    if isinstance(node, ScalarNode):
        return 1, len(node.value)
    if id(node) not in known:
        values, characters, line = 1, 0, node.start_mark.line + 1
        check_bounds(depth, values, characters, line)
        for entry in node.value:
            key, item = entry if isinstance(node, MappingNode) else (None, entry)
            more_values, more_characters = _measure(item, depth + 1, known)
            values += more_values
            characters += more_characters + (len(key.value) if key else 0)
            check_bounds(depth, values, characters, line)
        known[id(node)] = values, characters
    return known[id(node)]


def _tag(node: Any) -> str:
    try:
        return str(node.tag).removeprefix(_CORE_TAG)
    except (YAMLError, ValueError, KeyError, IndexError):
        return "!"


class _Builder:
    """Builds plain values and their layout from YAML nodes."""

    def __init__(self) -> None:
        self.layout = Layout()
        self._budget = Budget()

    def build(self, node: Any, path: KeyPath) -> Any:
        line, tag = node.start_mark.line + 1, _tag(node)
        self._budget.spend(path, node.value, line)
        self.layout.lines.setdefault(path, line)
        if isinstance(node, MappingNode) and tag == "map":
            made = {}
            for key, (key_line, item) in self._entries(node, path).items():
                self.layout.lines[(*path, key)] = key_line
                made[key] = self.build(item, (*path, key))
            return made
        if isinstance(node, SequenceNode) and tag == "seq":
            return [self.build(item, (*path, n)) for n, item in enumerate(node.value)]
        if isinstance(node, ScalarNode) and tag in (*_TEXT_TAGS, "null", "bool", "int", "float"):
            try:
                return self._scalar(tag, node.value, path)
            except ValueError:
                problem = f"{describe(node.value)} is not a valid {tag}. Put it in quotes if it is text."
        else:
            problem = f"The YAML tag {describe(tag)} is not allowed here. Write a plain value."
        self.layout.problems.append((path, line, problem))
        return None

    def _scalar(self, tag: str, text: str, path: KeyPath) -> Any:
        if tag in _TEXT_TAGS:
            return text
        if tag == "null":
            return None
        digits = text.lower().replace("_", "")
        if tag == "bool":
            return bool(("false", "true").index(digits))
        self.layout.numbers[path] = text
        if tag == "int":
            return int(digits, 0 if digits.lstrip("+-").startswith(("0x", "0o", "0b")) else 10)
        return float(digits.replace(".inf", "inf").replace(".nan", "nan"))

    def _entries(self, node: Any, path: KeyPath) -> dict[str, tuple[int, Any]]:
        """Keys are text as written. A mapping's own keys win over those that `<<` merges in."""
        merged: dict[str, tuple[int, Any]] = {}
        own: dict[str, tuple[int, Any]] = {}
        for key, item in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, ScalarNode) or _tag(key).startswith(("!", "python/")):
                self.layout.problems.append((path, line, "A key must be plain text."))
            elif _tag(key) == "merge":
                for source in item.value if isinstance(item, SequenceNode) else [item]:
                    if not isinstance(source, MappingNode) or _tag(source) != "map":
                        raise Unreadable("'<<' merges only plain mappings.", line=line)
                    for _ in range(len(source.value) + 1):
                        self._budget.spend(path, None, line)
                    for name, entry in self._entries(source, path).items():
                        merged.setdefault(name, entry)
            elif key.value in own:
                self.layout.problems.append(((*path, key.value), line, repeated_key(own[key.value][0])))
            else:
                own[key.value] = (line, item)
        return merged | own
