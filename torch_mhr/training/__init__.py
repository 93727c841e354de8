"""Fitting: methods as settings, the plan for a graph, and the stages of a fit."""
