"""What `compare` says."""

CHINESE: dict[str, str] = {}
