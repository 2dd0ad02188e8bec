"""Compares configs over several seeds at one budget."""
