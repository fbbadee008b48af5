"""No module imports itself in a circle, not even inside a function or for types alone."""

import graphlib

import grimp


def test_there_are_no_import_circles():
    graph = grimp.build_graph("scopeir", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(imports) > 100
    graphlib.TopologicalSorter(imports).prepare()
