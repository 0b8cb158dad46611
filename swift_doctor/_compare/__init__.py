"""Says why one run is faster than another. It needs neither torch nor ms-swift.

`reading` gives the facts of each run. `window` picks the steps that can be compared, and `profile` measures each run
over them. `noise`, `work`, `shares`, `losses` and `differences` judge the pair, and `comparison` joins them into
`findings`. `text`, `output` (JSON) and `plot` show these.
"""
