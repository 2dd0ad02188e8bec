"""Tables, plots and the report. They read run folders and nothing else."""
