"""Reads a run's history, and turns it into tables, figures and report.html."""
