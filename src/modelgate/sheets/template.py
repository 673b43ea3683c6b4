"""Prompt templates: Jinja in its sandbox, over a row's values as text."""

from collections.abc import Iterator, Sequence
from inspect import isroutine
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from modelgate.sheets.cells import Formula, as_text, as_texts
from modelgate.sheets.plan import BadTable
from modelgate.sheets.table import Page, Table

ROW = "row"
SPACES_HINT = "A column with spaces in its name is {{ first_name }} or {{ row['first name'] }}."


class _Sandbox(ImmutableSandboxedEnvironment):
    def getitem(self, obj: Any, argument: Any) -> Any:
        """Where a row has no `book.title`, Python's method of that name must not stand in for it."""
        found = super().getitem(obj, argument)
        return self.undefined(obj=obj, name=argument) if isroutine(found) else found


class _DotsAsKeys(NodeTransformer):
    """`order.items` is the key of that name, and only `order.items()` is the method."""

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        called = node.node
        self.generic_visit(node)
        if isinstance(called, nodes.Getattr):
            node.node = called
        return node

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        self.generic_visit(node)
        return nodes.Getitem(node.node, nodes.Const(node.attr), node.ctx, lineno=node.lineno)


def _printed(value: Any) -> str:
    """Filters such as `map` and `reverse` give an iterator, which stands for a list."""
    return as_text(list(value) if isinstance(value, Iterator) else value)


_JINJA = _Sandbox(undefined=StrictUndefined, finalize=_printed, keep_trailing_newline=True)
# With none of Jinja's own names, a column may be called `range` or `namespace`, and is missed when it is not there.
_HELPERS = {name: _JINJA.globals[name] for name in ("range", "dict", "namespace")}
_JINJA.globals.clear()


class Template:
    def __init__(self, source: str, field: str) -> None:
        self._field = field
        try:
            tree = _JINJA.parse(source)
            variables = meta.find_undeclared_variables(tree)
            self._compiled = _JINJA.from_string(_DotsAsKeys().visit(_JINJA.parse(source)).set_environment(_JINJA))
        except TemplateSyntaxError as error:
            place = f"The {field} is not a valid template, at its line {error.lineno}"
            raise BadTable(f"{place}: {str(error.message).rstrip('.')}. {SPACES_HINT}", field) from None
        except (RecursionError, SyntaxError):
            raise BadTable(f"The {field} is nested too deeply.", field) from None
        calls = [call.node for call in tree.find_all(nodes.Call)]
        self._helpers = {
            node.name: _HELPERS[node.name] for node in calls if isinstance(node, nodes.Name) and node.name in _HELPERS
        }
        lookups = [node for node in tree.find_all((nodes.Getitem, nodes.Getattr)) if ROW in variables]
        keys = [
            key for node in lookups if (key := _row_key(node)) is not None and not any(node is call for call in calls)
        ]
        self._keys = set(keys)
        self._uses_whole_row = ROW in variables and sum(node.name == ROW for node in tree.find_all(nodes.Name)) > len(
            keys
        )
        self._variables = variables - {ROW, *self._helpers}
        self.names = sorted(self._variables | self._keys)
        self._plain = _plain_parts(tree)
        self.uses_row = bool(self.names) or self._uses_whole_row

    def check(self, table: Table) -> None:
        """Refuses a missing column, and settles where each name's values come from."""
        self._places = {name: table.find(name, self._field) for name in self.names}
        self._row_is_column = self._uses_whole_row and not self._keys and ROW in table.header
        if self._uses_whole_row:
            self._places |= {key: index for index, key in enumerate(table.keys)}
        self._row_keys = table.keys if self._uses_whole_row else []

    def render(self, page: Page) -> list[str]:
        columns = {name: self._values(page, name) for name in self._places}
        if self._plain is not None:
            # Jinja takes ten times as long to put values between pieces of text.
            parts = [
                as_texts(columns[part]) if is_name else [part] * len(page.numbers) for is_name, part in self._plain
            ]
            return list(map("".join, zip(*parts, strict=True))) if parts else [""] * len(page.numbers)
        texts = []
        for index, number in enumerate(page.numbers):
            values = {name: column[index] for name, column in columns.items()}
            row = {key: values[key] for key in (*self._row_keys, *sorted(self._keys))}
            try:
                texts.append(
                    self._compiled.render(values | self._helpers | ({} if self._row_is_column else {ROW: row}))
                )
            except MemoryError:
                raise
            except Exception as error:
                raise BadTable(f"The {self._field} fails on row {number}: {str(error)[:200]}", self._field) from None
        return texts

    def rows_with_gaps(self, page: Page) -> set[int]:
        """Those that have nothing in a column that it names."""
        columns = (page.column(self._places[name]) for name in self.names)
        gappy = [values for values in columns if "" in values or None in values]
        return {
            number
            for values in gappy
            for number, value in zip(page.numbers, values, strict=True)
            if value in ("", None)
        }

    def _values(self, page: Page, name: str) -> Sequence[Any]:
        """As text, as CSV would have them. Lists and objects stay, for loops and lookups."""
        values = page.column(self._places[name])
        kinds = set(map(type, values))
        if Formula in kinds:
            number = page.numbers[list(map(type, values)).index(Formula)]
            advice = "Open the workbook in a spreadsheet program and save it."
            raise BadTable(f"Row {number} has a formula in {name!r} that was saved without its value. {advice}")
        return values if kinds == {str} else [v if isinstance(v, list | dict) else as_text(v) for v in values]


def _row_key(node: nodes.Node) -> str | None:
    """The column that `row.name` or `row['name']` stands for."""
    if isinstance(node, nodes.Getattr | nodes.Getitem) and isinstance(node.node, nodes.Name) and node.node.name == ROW:
        if isinstance(node, nodes.Getattr):
            return node.attr
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            return node.arg.value
    return None


def _plain_parts(tree: nodes.Template) -> list[tuple[bool, str]] | None:
    """Its pieces of text and its columns' names in order, if it has nothing else. True marks a name."""
    parts = []
    for statement in tree.body:
        if not isinstance(statement, nodes.Output):
            return None
        for node in statement.nodes:
            if isinstance(node, nodes.TemplateData):
                parts.append((False, node.data))
            elif (
                name := node.name if isinstance(node, nodes.Name) and node.name not in (ROW, "self") else _row_key(node)
            ):
                parts.append((True, name))
            else:
                return None
    return parts
