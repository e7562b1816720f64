"""`probe`: counts, times and treats the system calls of a user's program.

`function` is the way in. `calibration` times this machine's loops, and `schedule` orders the
`runs`, which use the `shim`, the `tracer` and `memory`. `analysis` draws on `rate`, `calls`,
`account`, `advice` and `treatment` to give the `findings`, which `result`, `card` and
`chart` show.
"""
