"""What a treated arm can add to a loop. Each treatment owns its arms, checks and effect.

`treatment` says what one declares, and `catalog` lists them. `loops` builds the sweep's loop, on
which they are calibrated and checked, and `profiles` compiles seccomp profiles.
"""
