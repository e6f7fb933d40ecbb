site_name: pyg-danrl
nav:
  - index.md
  - install.md
  - Manual:
      - embeddings.md
      - classes.md
      - links.md
      - users-items.md
      - events.md
      - types.md
      - inputs.md
      - in-use.md
  - Measurements:
      - results.md
      - papers.md
      - performance.md
  - method.md
  - api.md
  - architecture.md
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            filters: ["!^_", "^__(matmul|getitem)__$"]
