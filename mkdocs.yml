site_name: PixelPeaks
site_description: Segment microscopy and satellite images of any size, with no training

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

nav:
  - index.md
  - install.md
  - Whole jobs:
      - slide.md
      - cells.md
      - land-cover.md
      - volume.md
  - Ways to run it:
      - widget.md
      - command-line.md
      - scripting.md
      - cluster.md
  - Input:
      - formats.md
      - masks.md
      - vectors.md
      - mosaics.md
      - gaps.md
      - levelling.md
  - Classes:
      - options.md
      - steering.md
      - parameters.md
      - classes.md
      - tables.md
  - Output:
      - cleanup.md
      - measuring.md
      - accuracy.md
      - exports.md
  - For specialists:
      - method.md
      - benchmarks.md
      - model-format.md
      - api.md
      - architecture.md

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
