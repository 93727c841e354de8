site_name: torch_mhr
site_description: Knowledge graph reasoning for PyTorch Geometric, with a path behind every answer
nav:
  - Getting started: index.md
  - Your own graph: your-graph.md
  - Text and features: features.md
  - PyG and OGB: pyg-and-ogb.md
  - Answers and explanations: answers.md
  - Fitting: fitting.md
  - Your own parts: parts.md
  - Notebooks:
      - notebooks/quick-start.md
      - notebooks/your-csv.md
      - notebooks/new-entity.md
      - notebooks/walker-loop.md
      - notebooks/new-method.md
      - notebooks/rgcn.md
  - The method: method.md
  - Evaluation and results: results.md
  - RL-MHR and its paper: paper.md
  - Scale and GPUs: scale.md
  - Speed: speed.md
  - The command line: cli.md
  - API: api.md
  - Limits: limits.md
  - Architecture: architecture.md
markdown_extensions:
  - tables
  - toc:
      permalink: true
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            members_order: source
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
