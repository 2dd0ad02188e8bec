"""Builds the user's module and data, and trains and scores jobs."""
