"""What each command does with its parsed arguments. Each imports what it needs only when it runs."""
