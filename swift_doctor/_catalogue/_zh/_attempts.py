"""What `explain` says of several attempts, and of the way back to training."""

CHINESE: dict[str, str] = {}
