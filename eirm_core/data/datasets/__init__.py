"""Persons in partitions: held in memory, stored in Parquet, or seen through a view."""
