"""Measures an individual's fitness and errors."""
