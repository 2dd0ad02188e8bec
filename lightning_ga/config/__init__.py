"""From YAML files, overrides and Python arguments to one checked Config."""
