"""The source keeps the rules of the architecture that `lint-imports` cannot check."""

import ast
import graphlib
from functools import cache

from support import ROOT

from timlcy._model.task_table import TASKS


@cache
def modules():
    """Each module's syntax tree, by its dotted name."""
    paths = {
        ".".join(p.relative_to(ROOT).with_suffix("").parts): p for p in ROOT.glob("timlcy/**/*.py")
    }
    return {name.removesuffix(".__init__"): ast.parse(p.read_bytes()) for name, p in paths.items()}


def within(*packages):
    return {name: tree for name, tree in modules().items() if f"{name}.".split(".")[1] in packages}


def imported(node):
    """The modules of timlcy that the code under this node imports when it runs."""
    if isinstance(node, ast.ImportFrom):
        names = (f"{node.module}.{alias.name}" for alias in node.names)
        yield from {name if name in modules() else node.module for name in names} & modules().keys()
    elif isinstance(node, ast.Import):
        yield from {alias.name for alias in node.names} & modules().keys()
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imported(child)


def test_no_modules_import_each_other_not_even_inside_functions():
    graph = {name: set(imported(tree)) for name, tree in modules().items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 300


def test_few_imports_are_left_inside_functions():
    found = {
        f"{name}:{node.lineno}"
        for name, tree in within("_tasks", "_model", "_data", "_training", "_support").items()
        for function in ast.walk(tree)
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom) and any(imported(node))
    }
    assert len(found) <= 12, sorted(found)


def test_the_commands_read_no_underscored_member():
    found = [
        f"{name}: {ast.unparse(node)}"
        for name, tree in within("_cli").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" and node.attr[:2] != "__"
        if ast.unparse(node.value) != "self"
    ]
    assert found == []


def test_only_a_tasks_own_folder_compares_its_name():
    found = [
        f"{name}: {ast.unparse(node)}"
        for name, tree in modules().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and "task" in ast.unparse(node).lower()
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in TASKS
        if not name.startswith(f"timlcy._tasks.{part.value}")
    ]
    assert found == []


def test_each_task_is_a_row_and_a_folder():
    folders = {path.parent.name for path in ROOT.glob("timlcy/_tasks/*/predict.py")}
    assert folders == TASKS.keys()
