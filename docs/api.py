"""Write api.md from the docstrings of the public names: `python -m docs.api`."""

import ast
import inspect
import pkgutil
import textwrap
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import groupby, pairwise
from pathlib import Path

import ambiset.problems

INTRODUCTION = """# Python API

Generated from the source by `python -m docs.api`. These names are public, and all others are
private. The options of components are in the [spec reference](reference.md), and
[Writing a plugin](plugins.md) shows the classes in use.
"""
SECTIONS = {
    "api": "Running a spec",
    "result": "Results",
    "workflows": "Results",
    "errors": "Errors",
    "spec": "Tasks",
    "task": "Tasks",
    "context": "Tasks",
    "plugin": "Components and options",
    "data": "Data",
    "model": "Losses, costs, ambiguity sets and models",
    "problems": "Problems and solvers",
    "solving": "Problems and solvers",
    "numerics": "Array routines",
    "runtime": "Time, memory and threads",
}
Definition = tuple[str, ast.stmt, str | None]
"""A name, the statement that defines it, and its docstring."""


@cache
def parse_module(name: str) -> ast.Module:
    return ast.parse(Path(inspect.getfile(import_module(name))).read_text(encoding="utf-8"))


def iter_definitions(body: list[ast.stmt]) -> Iterator[Definition]:
    """Yield the public functions, classes and variables that `body` defines."""
    for node, following in pairwise([*body, None]):
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                docstring = ast.get_docstring(node)
            case (
                ast.AnnAssign(target=ast.Name(id=name))
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.TypeAlias(name=ast.Name(id=name))
            ):
                is_text = isinstance(following, ast.Expr) and isinstance(
                    following.value, ast.Constant
                )
                docstring = following.value.value if is_text else None
            case ast.If(orelse=branch):
                yield from iter_definitions(branch or node.body)
                continue
            case _:
                continue
        if not name.startswith("_"):
            yield name, node, docstring and " ".join(docstring.split())


def find_definition(module: str, name: str) -> tuple[str, Definition]:
    """Return the module that defines `name`, following imports, and the definition."""
    body = parse_module(module).body
    for definition in iter_definitions(body):
        if definition[0] == name:
            return module, definition
    imports = (node for node in ast.walk(parse_module(module)) if isinstance(node, ast.ImportFrom))
    return find_definition(
        next(n.module for n in imports if name in [a.name for a in n.names]), name
    )


def format_signature(name: str, node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef() if any("property" in ast.unparse(d) for d in node.decorator_list):
            return f"{name}: {ast.unparse(node.returns)}"
        case ast.FunctionDef():
            parameters = ast.unparse(node.args).removeprefix("self").removeprefix("cls")
            return f"{name}({parameters.removeprefix(', ')}) -> {ast.unparse(node.returns)}"
        case ast.AnnAssign() if len(annotation := ast.unparse(node.annotation)) < 60:
            return f"{name}: {annotation}"
        case ast.ClassDef() if node.bases:
            return f"{name}({', '.join(map(ast.unparse, node.bases))})"
    return name


def format_definition(definition: Definition) -> str:
    name, node, docstring = definition
    lines = [
        f"### `{format_signature(name, node)}`\n",
        *filter(None, [docstring and docstring + "\n"]),
    ]
    if isinstance(node, ast.ClassDef):
        for member, statement, text in iter_definitions(node.body):
            if text or not isinstance(statement, ast.Assign):
                lines.append(f"- `{format_signature(member, statement)}` {text or ''}".rstrip())
    return "\n".join(textwrap.dedent(line) for line in lines).rstrip() + "\n"


def build_api_reference() -> str:
    titles = list(dict.fromkeys(SECTIONS.values()))
    exported = [find_definition("ambiset", name) for name in ambiset.__all__]
    titled = [(SECTIONS[module.split(".")[1]], definition) for module, definition in exported]
    titled.sort(key=lambda entry: titles.index(entry[0]))
    for module_info in pkgutil.iter_modules(ambiset.problems.__path__, "ambiset.problems."):
        for definition in iter_definitions(parse_module(module_info.name).body):
            if definition[0] not in ambiset.__all__:
                titled.append((f"`{module_info.name}`", definition))
    for module in ("ambiset.sklearn", "ambiset.testing"):
        names = import_module(module).__all__
        titled += [(f"`{module}`", find_definition(module, name)[1]) for name in names]
    parts = [INTRODUCTION]
    for title, entries in groupby(titled, key=lambda entry: entry[0]):
        parts += [f"## {title}\n", *(format_definition(definition) for _, definition in entries)]
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build_api_reference(), encoding="utf-8")
