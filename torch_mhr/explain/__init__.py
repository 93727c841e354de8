"""Answers and explanations by name: their paths, rules and pictures."""
