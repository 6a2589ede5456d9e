import importlib
import pkgutil

import fedsched.components
from fedsched.worker.task.component import Component


def test_every_built_in_component_says_what_it_reveals_and_shows():
    found = pkgutil.walk_packages(fedsched.components.__path__, "fedsched.components.")
    values = [value for module in found for value in vars(importlib.import_module(module.name)).values()]
    declared = {value.declared.name: value.declared for value in values if isinstance(value, Component)}
    assert {"reader", "homo_lr", "noop"} <= declared.keys()
    assert [name for name, info in declared.items() if info.reveals is None or info.shows is None] == []
