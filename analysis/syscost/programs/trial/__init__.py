"""`trial`: real changes to a user's whole program, each with a verdict.

`function` is the way in. `changes` declares what can be tried, and verifies it from `observations`.
`schedule` orders the rounds, whose runs `runs` and `servers` carry out. `analysis` gives the
estimates and `verdict` the answers, which `result` and `chart` show.
"""
