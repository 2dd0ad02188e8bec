"""Builds, fine-tunes and scores the user's module. Every executor runs this same code."""
