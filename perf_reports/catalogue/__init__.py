"""The rows of the built-in support report: every operator of `te.ops`, with a NumPy reference."""

from perf_reports.cases import Section
from perf_reports.catalogue import arrays, elementwise, layers

SECTIONS = [
    Section("Arithmetic and comparison", elementwise.ARITHMETIC),
    Section("Math functions", elementwise.MATH),
    Section("Creation and copies", arrays.CREATION),
    Section("Shapes", arrays.SHAPES),
    Section("Indexing", arrays.INDEXING),
    Section("Reductions and distances", arrays.REDUCTIONS),
    Section("Sorting and selection", arrays.ORDERING),
    Section("Products and linear algebra", arrays.LINEAR_ALGEBRA),
    Section("Activations", elementwise.ACTIVATIONS),
    Section("Normalisation", layers.NORMALISATION),
    Section("Attention and embeddings", layers.ATTENTION),
    Section("Losses", layers.LOSSES),
    Section("Convolution", layers.CONVOLUTION),
    Section("Pooling", layers.POOLING),
    Section("Resizing and sampling", layers.RESIZING),
    Section("Detection", layers.DETECTION),
]
