"""Executors turn jobs into outcomes. They know no genetics, and all give the same results."""
