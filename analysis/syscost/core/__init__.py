"""What every other folder uses: a run and its file, errors, units, settings and quantities."""
