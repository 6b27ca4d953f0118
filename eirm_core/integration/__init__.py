"""Rules that integrate over the effects of persons, classes and schools, one shard at a time."""
