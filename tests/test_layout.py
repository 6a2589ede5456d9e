"""The source keeps a layout in which a newcomer can find things."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parent.parent


def test_no_module_imports_itself_through_others():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("fedsched", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "fedsched.core.jobfile.yaml_text" in imports["fedsched.core.jobfile.documents"]
    TopologicalSorter(imports).prepare()  # Its error names the cycle.


def test_no_folder_but_the_commands_has_over_twenty_modules():
    """Migrations are a numbered log that only grows, and their names are not those of modules."""
    files = [*ROOT.glob("fedsched/**/[!0-9]*.py"), *ROOT.glob("tests/**/*.py")]
    counts = Counter(file.parent.relative_to(ROOT).as_posix() for file in files if file.name != "__init__.py")
    assert {folder for folder, count in counts.items() if count > 20} <= {"fedsched/cli/commands"}
