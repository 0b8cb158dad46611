"""Applies the diagnostics patch to ms-swift, and reads what it records."""
