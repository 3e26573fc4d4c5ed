# conda env create -f environment.yml && conda activate gradientdice-lab && labkit start notebooks
name: gradientdice-lab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - numpy>=2.0
  - scipy>=1.13
  - numba>=0.60
  - matplotlib-base>=3.9
  - pillow>=10
  - jupyterlab>=4.2
  - ipywidgets>=8.1
  - joblib>=1.4
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - pytorch-cpu>=2.7
  - gymnasium>=1.2
  - mujoco-python
  - imageio
  - distributed
  - h5py
  - pandas
  - pytest
  - nbval
  - hypothesis
  - psutil
  - nbconvert
  - python-build
  - hatchling
  - ruff
  - mypy
  - pip
  - pip:
      - latex2mathml
      - minari
      - playwright
      - -e .
