name: syscost
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - c-compiler
  - jupyterlab
  - numpy
  - scipy
  - pandas
  - altair
  - cffi
  - click
  - ipykernel
  - ipywidgets
  - nbclient
  - nbconvert
  - nbformat
  - pillow
  - psutil
  - pyarrow
  - python-fastjsonschema
  - setuptools
  - tqdm
  - vl-convert-python<2
  - pip
  - pip:
      - -e .
