"""Using a model: scoring, predicting, serving and exporting."""
