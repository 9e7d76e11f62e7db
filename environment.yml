# From the repository's root: micromamba create -f environment.yml
# Without a GPU, cu12 in place of pyscf-cu12 saves gigabytes. An RTX 5090 wants pyscf-cu13.
name: hazardbook
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - make
  - pip
  - pip:
      - --constraint constraints.txt
      - --editable .[pyscf-cu12,lab,test]
