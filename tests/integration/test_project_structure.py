"""Rules for the source tree that .importlinter cannot express."""

import ast
import re
from collections import Counter, defaultdict
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]
SOURCE_ROOT = REPOSITORY_ROOT / "src"
MODULE_PATHS = sorted(path.relative_to(SOURCE_ROOT) for path in SOURCE_ROOT.rglob("*.py"))
MAX_MODULES_PER_PACKAGE = 24


def test_packages_are_small():
    counts = Counter(str(path.parent) for path in MODULE_PATHS)
    assert counts
    assert {name: count for name, count in counts.items() if count > MAX_MODULES_PER_PACKAGE} == {}


def test_class_names_are_unique():
    paths_by_name = defaultdict(list)
    for path in MODULE_PATHS:
        for node in ast.walk(ast.parse((SOURCE_ROOT / path).read_bytes())):
            if isinstance(node, ast.ClassDef):
                paths_by_name[node.name].append(str(path))
    assert paths_by_name
    assert {name: paths for name, paths in paths_by_name.items() if len(paths) > 1} == {}


def test_the_ci_script_names_existing_tests():
    """The step that names them is skipped on machines without Python 3.12."""
    script = (REPOSITORY_ROOT / ".ci/run").read_text()
    references = re.findall(r"(tests/[\w/]+\.py)(?:::(\w+))?", script)
    assert references
    for path, function in references:
        source = (REPOSITORY_ROOT / path).read_text()
        assert not function or f"def {function}(" in source
