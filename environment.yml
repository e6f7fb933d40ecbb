# The package with PyG's compiled extensions, and no compiler. In a checkout, run:
#   micromamba create -f environment.yml    (or: conda env create -f environment.yml)
name: pyg-danrl
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12  # The newest for which conda-forge has built torch-cluster,
  - pytorch=2.7.1=cpu*  # and the newest torch.
  - pytorch_geometric=2.7.0
  - pytorch_cluster=1.6.3
  - pytorch_sparse=0.6.18
  - pytorch_scatter=2.1.2
  - scikit-learn
  - numpy
  - scipy
  - safetensors
  - tqdm
  - pip
  - pip:
      - .
