"""A module here has `measure`, which takes a sample, and `judge`, a pure function of two."""
