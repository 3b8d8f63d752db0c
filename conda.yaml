# Written by `make generate`; do not edit.
name: fsqa
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - anyio==4.17.0
      - filelock==4.7.0
      - huggingface_hub==2.9.0
      - Jinja2==3.1.6
      - mlflow==3.19.0
      - numpy==2.4.6
      - openpyxl==3.1.5
      - optuna==5.1.0
      - pandas==3.1.2
      - platformdirs==4.16.0
      - plotly==7.3.0
      - psutil==7.2.2
      - pyarrow==26.0.1
      - pydantic==2.14.4
      - PyYAML==6.0.5
      - requests==2.34.2
      - rich==15.0.0
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - SQLAlchemy==2.1.10
      - sqlite-utils==4.4
      - starlette==1.11.2
      - tokenizers==0.23.3
      - torch==2.13.0
      - transformers==5.27.1
      - typer==0.35.0
      - uvicorn==0.58.0
