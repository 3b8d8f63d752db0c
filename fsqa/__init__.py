"""Tracked sweeps that turn a few labelled questions per domain into a small reader."""

import os

import lazy_loader

__version__ = "0.1.1"

# The libraries read these when they are imported, and child processes inherit them.
os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

# The public names are in __init__.pyi. Each is imported when first used, so that help is instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
