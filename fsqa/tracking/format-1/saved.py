from fsqa.models.loading import load_saved  # noqa: F401
