"""MLflow projects: the catalog, MLproject files, and the processes that run them."""
