"""Rebuilds which rows a run trains on at each step, from its arguments. It loads no weights and needs no GPU.

`settings`, `logged` and `command` find the arguments. `pipeline` gives them to ms-swift, `origins` and `table` load and
encode the rows, `order` and `batches` deal them out, and `verify` compares the result with what the run logged.
`replay` joins these.
"""
