"""The method whose layers are cooperating genetic programs."""
