"""Costs of the expensive scalar functions, in additions. They are assumed, not measured."""

DIVISION = 4
"""Or a square root: a reciprocal estimate, refined by Newton's method."""

EXPONENTIAL = 8
"""Or a logarithm, sine or cosine: a range reduction and a short polynomial."""

SIGMOID = EXPONENTIAL + DIVISION + 1
"""Or tanh, or erf."""
