"""The run folder: the record of a run, and all that is needed to resume it."""
