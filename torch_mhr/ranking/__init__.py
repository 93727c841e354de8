"""From paths to ranked answers: features, the answer ranker, probabilities and evaluation."""
