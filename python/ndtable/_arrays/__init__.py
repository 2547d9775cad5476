"""Dtypes, casts and `Tensor`, the form that every converted input takes."""
