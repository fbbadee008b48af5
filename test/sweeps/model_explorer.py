"""Opens an exported graph in the real Model Explorer, in Chromium, and saves a picture of it.

python test/sweeps/model_explorer.py PYTHON PICTURE.png [GRAPH.json]

PYTHON is the interpreter of an environment that has ai-edge-model-explorer. The graph is a narrow ResNet by default.
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

from playwright.sync_api import sync_playwright

_CHECK_SCHEMA = """
import json, sys, dacite
from model_explorer.graph_builder import GraphCollection
found = dacite.from_dict(GraphCollection, json.load(open(sys.argv[1])), dacite.Config(strict=True))
print(len(found.graphs[0].nodes), "nodes fit the package's schema")
"""
# Without its check for a new version, the server contacts no other host.
_SERVE = """
import sys
from model_explorer import server
server._check_new_version = lambda *_: {"version": ""}
server.start(port=int(sys.argv[1]), no_open_in_browser=True, skip_health_check=True)
"""


def _default_graph(path):
    sys.path.insert(0, str(Path(__file__).parent.parent / "support"))
    import models

    import scopeir

    scopeir.export(scopeir.from_torch(*models.resnet()), path, "model-explorer")
    return path


def _wait_for(port):
    for _ in range(240):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.5)
    raise TimeoutError("Model Explorer did not start")


def _look(graph, port, picture):
    """Finds an op by its name, which opens the layers around it, and reads the panel of its attributes."""
    nodes = json.loads(graph.read_text())["graphs"][0]["nodes"]
    ops = [node for node in nodes if any(each["key"] == "FLOPs" for each in node["attrs"])]
    wanted = ops[len(ops) // 2]
    pane = {
        "selectedNodeId": wanted["id"],
        "selectedGraphId": graph.stem,
        "selectedCollectionLabel": graph.stem,
    }
    pane |= {
        "deepestExpandedGroupNodeIds": [wanted["namespace"] + "___group___"],
        "widthFraction": 1,
        "selected": True,
    }
    data = {"models": [{"url": str(graph)}], "uiState": {"paneStates": [pane]}}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--enable-unsafe-swiftshader"]
        )
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        page.route(
            lambda url: not url.startswith((f"http://localhost:{port}/", "blob:")),
            lambda route: route.abort(),
        )
        page.set_default_timeout(120_000)
        page.goto(f"http://localhost:{port}/?data={quote(json.dumps(data))}")
        try:
            page.locator("info-panel").get_by_text(wanted["id"]).first.wait_for(state="attached")
            page.wait_for_timeout(2000)
        finally:
            page.screenshot(path=picture)
        panel = page.locator("info-panel").text_content()
    for each in wanted["attrs"]:
        assert each["key"] in panel, f"the panel lacks {each['key']}"
    print(f"the viewer shows {wanted['id']} with its attributes; see {picture}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python")
    parser.add_argument("picture")
    parser.add_argument("graph", nargs="?", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, socket.socket() as free:
        graph = (options.graph or _default_graph(Path(folder) / "resnet.json")).resolve()
        subprocess.run([options.python, "-c", _CHECK_SCHEMA, graph], check=True, cwd=folder)
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
        free.close()
        server = subprocess.Popen([options.python, "-c", _SERVE, str(port)], cwd=folder)
        try:
            _wait_for(port)
            _look(graph, port, options.picture)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
