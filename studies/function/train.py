from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

X_TRAIN, X_DEV, Y_TRAIN, Y_DEV = train_test_split(*load_digits(return_X_y=True), random_state=0)


def train(params, report):
    model = SGDClassifier(
        penalty=params["penalty"],
        learning_rate="constant",
        eta0=params["rate"],
        random_state=params.get("seed", 0),
    )
    for step in range(1, params["steps"] + 1):
        model.partial_fit(X_TRAIN, Y_TRAIN, classes=range(10))
        report(step, error=1 - model.score(X_DEV, Y_DEV))  # It raises if the trial is pruned.
