"""Solves a small system with SciPy, and says which installation did."""

import sys

import scipy.linalg

solution = scipy.linalg.solve([[3.0, 1.0], [1.0, 2.0]], [9.0, 8.0])
print(f"x = {solution.round(6).tolist()}, by the Python in {sys.prefix}")
