"""Topics with BERTopic, reduced and clustered by gpuclust. It needs `pip install bertopic`.

    python examples/topics.py texts.txt embeddings.npy

BERTopic takes any clusterer with `fit`, `labels_` and `predict`. It asks only the hdbscan and cuML packages for soft
memberships, so `calculate_probabilities=True` has no effect here. What it gets from us is in docs/examples.md.
"""

import sys
from pathlib import Path

import numpy as np
from bertopic import BERTopic
from sklearn.feature_extraction.text import CountVectorizer

import gpuclust


def fit_topics(texts, embeddings, clusterer):
    model = BERTopic(
        # The settings that BERTopic gives umap-learn by default.
        umap_model=gpuclust.UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine", random_state=0),
        hdbscan_model=clusterer,
        vectorizer_model=CountVectorizer(stop_words="english"),
    )
    return model.fit(texts, embeddings)


if __name__ == "__main__":
    texts, embeddings = Path(sys.argv[1]).read_text("utf-8").splitlines(), np.load(sys.argv[2])
    for clusterer in (
        gpuclust.HDBSCAN(min_cluster_size=15),
        gpuclust.KMeans(50, random_state=0),
    ):
        print(fit_topics(texts, embeddings, clusterer).get_topic_info()[["Count", "Name"]].head(10))
