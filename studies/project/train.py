import sys

import mlflow
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.model_selection import cross_val_score

scores = cross_val_score(Ridge(alpha=float(sys.argv[1])), *load_diabetes(return_X_y=True))
mlflow.log_metric("error", 1 - scores.mean())
