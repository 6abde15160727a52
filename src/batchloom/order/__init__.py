"""Seeds, permutations, schedules and samplers: arithmetic on positions that touches no data."""
