"""The index algebra: polynomials over integer atoms, ranges, proofs and simplification."""
