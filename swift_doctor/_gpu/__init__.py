"""`gpu`: all that one card can check. Start reading at `parts.py`.

The process that leads the run imports no torch, and so holds nothing on the card. Each row is measured in another.
"""
