"""The manual's commands, scenarios and programs run, page by page, and its links resolve."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

import dspsim
from tests.support.onnx_models import save_model

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Create the files that the manual's examples assume."""
    rng = np.random.default_rng(0)
    weights = {"w": rng.standard_normal((8, 3, 3, 3)).astype("f")}
    nodes = [make_node("Conv", ["x", "w"], ["y"], strides=[4, 4])]
    for name in ("model.onnx", "resnet18.onnx"):
        save_model(tmp_path / name, nodes, {"x": np.zeros((1, 3, 320, 320), "f")}, weights)
    Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)).save(tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, working_directory):
    text = page.read_text("utf-8")
    for block in re.finditer(r"^```(\w*)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        language, body = block.groups()
        # A file is saved under the last such name that the text before it gives.
        names = re.findall(rf"`([\w-]+\.{language})`", text[: block.start()].rpartition("```")[2])
        if language in ("yaml", "csv"):
            path = working_directory / (names[-1] if names else f"example.{language}")
            path.write_text(body, "utf-8")
            if re.search("^network:", body, re.MULTILINE):
                assert dspsim.run(path, timing_only=True).runs[0].cycles
        elif language == "python":
            subprocess.run([sys.executable, "-c", body], check=True)
        elif language == "sh":
            for line in body.splitlines():
                # Other lines install things; sweeps on a cluster have a test of their own.
                if line.startswith("dspsim ") and "--scheduler" not in line:
                    subprocess.run(f"'{sys.executable}' -m {line}", shell=True, check=True)
                elif line.startswith("make -C "):
                    subprocess.run(line, shell=True, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            slugs = [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
            assert anchor in slugs, link


def test_readme_links_every_page():
    links = set(re.findall(r"\]\(docs/([^)#]+)", PAGES[0].read_text("utf-8")))
    assert {page.name for page in PAGES[1:]} <= links
