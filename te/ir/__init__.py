"""The internal form of operators: expression nodes, stages, and passes over both."""
