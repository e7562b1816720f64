"""`trial`: real changes to a user's whole program, each with a verdict.

`function` is the way in. `changes` declares what can be tried, `schedule` orders the rounds, and
`runs` carries out each run. `analysis` gives the estimates and verdicts, which `result` and `chart`
show.
"""
