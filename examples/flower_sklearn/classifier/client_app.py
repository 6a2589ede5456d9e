"""Trains and scores the classifier on one site's share of made-up rows."""

from flwr.app import Context
from flwr.client import NumPyClient
from flwr.clientapp import ClientApp
from sklearn.datasets import make_classification
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import accuracy_score, log_loss


class Site(NumPyClient):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def fit(self, parameters, config):
        model = SGDClassifier(
            "log_loss", learning_rate="constant", eta0=0.01, max_iter=5, tol=None, random_state=0
        )
        model.fit(self.x, self.y, coef_init=parameters[0], intercept_init=parameters[1])
        return [model.coef_, model.intercept_], len(self.y), {}

    def evaluate(self, parameters, config):
        model = SGDClassifier("log_loss").partial_fit(self.x[:1], self.y[:1], classes=[0, 1])
        model.coef_, model.intercept_ = parameters
        accuracy = accuracy_score(self.y, model.predict(self.x))
        return (
            float(log_loss(self.y, model.predict_proba(self.x))),
            len(self.y),
            {"accuracy": float(accuracy)},
        )


def client_fn(context: Context):
    x, y = make_classification(900, n_features=6, n_clusters_per_class=1, class_sep=2, random_state=0)
    share = slice(context.node_config["partition-id"], None, context.node_config["num-partitions"])
    return Site(x[share], y[share]).to_client()


app = ClientApp(client_fn=client_fn)
