"""The support report: run cases, each safe from the others, and write what came of them."""
