"""Fitting: methods as recipes, the plan for a graph, and the stages of a fit."""

from torch_mhr.training.recipes import RECIPES, Recipe

__all__ = ["RECIPES", "Recipe"]
