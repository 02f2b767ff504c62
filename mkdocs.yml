# `mkdocs build` writes the manual to build/manual, and `mkdocs serve` shows it. Both need the `docs` extra.
site_name: gpuclust
site_dir: build/manual
use_directory_urls: false # so that the pages also open from disk
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  mkdocs_hooks.py
  __pycache__/
hooks: [docs/mkdocs_hooks.py]

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from the web.
  navigation_depth: 3
extra_css: [manual.css]
markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: ["docs/mkdocs_hooks.py:LazyExports"]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - index.md
  - Getting started: [tutorial.md, choosing.md, command-line.md, files.md, scikit-learn.md, examples.md]
  - Clusters without k: [auto.md, names.md, umap.md, report.md]
  - Centres and models: [kmeans.md, mixtures.md, prototypes.md]
  - Density: [dbscan.md, hdbscan.md, density.md]
  - Other families: [hierarchical.md, graph.md, grid.md, incremental.md]
  - Distances: [neighbors.md, distances.md, sparse.md, categorical.md]
  - Choosing rows: [curation.md, deduplication.md, export.md]
  - Judging results: [validity.md, outliers.md, plots.md]
  - Running at size: [gpu.md, large-data.md, object-stores.md, cloud.md]
  - Reference: [api.md, glossary.md, benchmarks.md, model-file.md, CHANGELOG.md]
  - Development: [architecture.md, contributing.md]
