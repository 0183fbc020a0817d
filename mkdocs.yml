site_name: distdeconv
theme: readthedocs
markdown_extensions: [tables, attr_list, mkdocs-click]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: {show_root_heading: true, show_root_full_path: false, show_source: false, heading_level: 3}
nav:
  - index.md
  - tutorial.md
  - Guide:
      - inputs.md
      - alignments.md
      - atlas.md
      - markers.md
      - validation.md
      - deconvolution.md
      - models.md
      - statemix.md
      - uncertainty.md
      - controls.md
      - cohorts.md
      - configuration.md
      - clusters.md
      - simulation.md
      - papers.md
      - migrating.md
  - Reference:
      - cli.md
      - api.md
      - stores.md
      - limits.md
      - architecture.md
  - Benchmarks:
      - benchmarks/accuracy.md
      - benchmarks/controls.md
      - benchmarks/papers.md
      - benchmarks/commands.md
      - benchmarks/main-job.md
      - benchmarks/joint-models.md
      - benchmarks/formats.md
      - benchmarks/alignments.md
      - benchmarks/markers.md
      - benchmarks/scale.md
