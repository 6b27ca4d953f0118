"""The steps of a cycle as Prefect tasks."""

from functools import partial

from prefect import task
from prefect.cache_policies import NO_CACHE

# Steps hand each other engines and students' data, which Prefect must neither hash nor store.
step = partial(task, cache_policy=NO_CACHE, persist_result=False)
