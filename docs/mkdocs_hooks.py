"""Adds to the built manual what lies outside docs/: the README, the changelog, the examples and the docstrings."""

from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

import gpuclust
from gpuclust import catalogue

ROOT = Path(__file__).parents[1]
RETURNED = [
    "gpuclust.algorithms.choose_k.Choice",
    "gpuclust.curation.deduplicate.Duplicates",
    "gpuclust.io.file_dataset.FileDataset",
    "gpuclust.naming.name_clusters.ClusterName",
]


class LazyExports(griffe.Extension):
    """Two packages compute their `__all__`, which griffe cannot follow. It reads their typed imports instead."""

    def on_module_members(self, *, mod: griffe.Module, **_: object) -> None:
        if mod.path in ("gpuclust", "gpuclust.metrics"):
            mod.exports = None


def on_files(files: Files, config: MkDocsConfig) -> None:
    sources = {"index.md": ROOT / "README.md", "CHANGELOG.md": ROOT / "CHANGELOG.md"}
    sources |= {f"examples/{path.name}": path for path in (ROOT / "examples").glob("*.py")}
    for name, path in sources.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    # Links are written for the repository, where docs/ is a folder. Here it is the root.
    markdown = markdown.replace("](docs/", "](").replace("](../README.md", "](index.md").replace("](../", "](")
    return markdown + reference() if page.file.src_uri == "api.md" else markdown


def reference() -> str:
    """A mkdocstrings directive for each public name that is ours, and for the classes that they return."""
    sections = {
        "Estimators": [f"gpuclust.{name}" for name in catalogue.ESTIMATORS],
        "Functions": own_names(gpuclust, catalogue.FUNCTIONS),
        "Returned objects": RETURNED,
    }
    for name in catalogue.SUBMODULES:
        module = getattr(gpuclust, name)
        sections[f"gpuclust.{name}"] = own_names(module, module.__all__)
    lines = []
    for title, names in sections.items():
        lines += [f"## {title}", *(f"::: {name}\n    options: {{heading_level: 3}}" for name in names)]
    return "\n" + "\n\n".join(lines)


def own_names(module: ModuleType, names: Iterable[str]) -> list[str]:
    """Leaves out the functions that are scikit-learn's, and those that are listed under another module."""
    package = module.__name__
    return [f"{package}.{name}" for name in names if getattr(module, name).__module__.startswith(f"{package}.")]
