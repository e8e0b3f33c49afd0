site_name: credibly
site_description: Fast Bayesian inference that says how far to trust the answer
site_dir: build/manual
use_directory_urls: false # so that the pages also open from a disk
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the manual needs no network
  features: [content.code.copy, navigation.footer, navigation.indexes]

extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: public
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_root_toc_entry: false
            show_source: false

nav:
  - Start here: index.md
  - methods.md
  - blind-spots.md
  - Examples:
      - examples/analyst.md
      - examples/engineer.md
      - examples/scientist.md
  - coming-from.md
  - API:
      - credibly: api/index.md
      - deep: api/deep.md
      - sklearn: api/sklearn.md
      - models: api/models.md
      - nodes: api/nodes.md
      - statespace: api/statespace.md
      - factorization: api/factorization.md
      - online: api/online.md
      - bounds: api/bounds.md
  - Benchmarks:
      - measuring.md
      - NUTS and regression: benchmarks.md
      - Trust: trust-benchmarks.md
      - The other samplers: monte-carlo-benchmarks.md
      - Structure: structure-benchmarks.md
      - Without a likelihood: intractable-benchmarks.md
      - Networks: network-benchmarks.md
  - architecture.md
  - Reference:
      - Models and data:
          - models.md
          - formulas.md
          - terms.md
          - files.md
          - command.md
          - sklearn.md
      - Results:
          - posterior.md
          - verdict.md
          - criticism.md
      - Samplers:
          - sampler.md
          - monte-carlo.md
          - smc.md
          - tall-data.md
      - Approximations:
          - approximations.md
          - inla.md
          - ep.md
          - message-passing.md
          - factorization.md
      - Hidden states and simulators:
          - state-space.md
          - particle-filters.md
          - intractable.md
          - simulators.md
          - running-simulators.md
      - Losses and guarantees:
          - losses.md
          - quantiles.md
          - robust.md
          - sparse-regression.md
          - certificates.md
          - online.md
      - Networks:
          - networks.md
          - training.md
          - certified-networks.md
      - Large and long runs:
          - clusters.md
          - faults.md
          - limits.md
      - development.md
