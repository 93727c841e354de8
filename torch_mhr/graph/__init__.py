"""The graph itself: its triples, names, splits, twins and index."""
