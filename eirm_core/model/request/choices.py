"""The values that a model's settings may take. It imports nothing, so that the command's help can list them at once."""

from typing import Literal

MethodName = Literal["mml", "cml", "jml", "gibbs", "pql", "pql2", "mql", "gee", "lmm"]
CorrelationName = Literal["exchangeable", "unstructured", "independence"]


ModelName = Literal["rasch", "2pl", "3pl", "pcm", "rsm", "gpcm", "grm", "sequential", "nominal"]
LinkName = Literal["logit", "probit", "cloglog"]
RotationName = Literal["varimax", "oblimin", "none"]
