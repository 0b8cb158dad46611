"""What `compare` says."""

ENGLISH: dict[str, str] = {}
