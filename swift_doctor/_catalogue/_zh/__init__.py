"""The catalogue in Chinese."""
from . import _attempts, _compare

CHINESE = {**_attempts.CHINESE, **_compare.CHINESE}
