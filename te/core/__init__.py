"""Scalar expressions: nodes, dtypes, primitives and reductions."""
