"""Reads what a run leaves behind: records, `logging.jsonl` and console logs. It draws no conclusions."""
