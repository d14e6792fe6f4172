site_name: gpuforest
theme: readthedocs
exclude_docs: refresh.py
nav:
  - index.md
  - estimators.md
  - causal.md
  - data.md
  - uncertainty.md
  - gallery.md
  - method.md
  - migrating.md
  - gpu.md
  - saving.md
  - exports.md
  - dask.md
  - benchmarks.md
  - api.md
  - architecture.md
  - kernels.md
  - format.md
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
