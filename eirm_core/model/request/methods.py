"""What each method of estimation honours, and what its fits can do."""

from dataclasses import dataclass

from eirm_core.errors import DesignError, InputError

ALWAYS = ("method", "model", "formula", "missing")
NOT_FOR_MML = ("reml", "correlation", "chains", "draws", "warmup", "variance_prior")
_MIXED = ("link", "slopes", "group", "reference", "crossed", "anchors")
_LINEARISED = (*_MIXED, "reml", "max_passes")
_SAMPLED = (*_MIXED, "chains", "draws", "warmup", "seed", "variance_prior")


@dataclass(frozen=True)
class Method:
    """
    errors   : where the standard errors come from
    settings : those it honours besides `ALWAYS`
    scores   : the kinds of person score that its fits give, the usual one first
    """

    name: str
    title: str
    errors: str
    settings: tuple[str, ...]
    scores: tuple[str, ...] = ("eap", "map", "wle", "ml")

    @property
    def has_population(self) -> bool:
        return "eap" in self.scores

    def honours(self, setting: str) -> bool:
        return setting not in NOT_FOR_MML if self.name == "mml" else setting in (*ALWAYS, *self.settings)

    def require(self, setting: str) -> None:
        if not self.honours(setting):
            others = ", ".join(name for name, method in METHODS.items() if method.honours(setting))
            raise DesignError(f"The method '{self.name}' cannot honour `{setting}`. Leave it out, or use: {others}.")

    def require_population(self, purpose: str) -> None:
        if not self.has_population:
            instead = f" Its persons can be scored by {' or '.join(self.scores)}." if self.scores else ""
            raise InputError(
                f"A fit by '{self.name}' has no distribution of ability, which {purpose} needs. "
                f"Fit the model by 'mml'.{instead}"
            )

    def refuse_spark(self) -> None:
        if self.name != "mml":
            raise InputError(f"The method '{self.name}' runs on one machine only. Use the engine 'local', or 'mml'.")

    def refusal(self, what: str) -> DesignError:
        return DesignError(f"The method '{self.name}' cannot fit {what}. Change the model, or use the method 'mml'.")


METHODS = {
    method.name: method
    for method in (
        Method("mml", "marginal maximum likelihood", "observed information", ()),
        Method("cml", "conditional maximum likelihood", "information", ("anchors", "max_passes"), ("wle", "ml")),
        Method("jml", "joint maximum likelihood", "information", ("anchors", "max_passes"), ("wle", "ml")),
        Method("gibbs", "Gibbs sampling", "posterior standard deviations", _SAMPLED),
        Method("pql", "penalised quasi-likelihood", "of the linearised model", _LINEARISED),
        Method("pql2", "second-order penalised quasi-likelihood", "of the linearised model", _LINEARISED),
        Method("mql", "marginal quasi-likelihood", "of the linearised model", _LINEARISED),
        Method(
            "gee", "generalised estimating equations", "sandwich", ("link", "cluster", "correlation", "max_passes"), ()
        ),
        Method("lmm", "a linear mixed model of the scores", "information", ("reml", "max_passes"), ()),
    )
}
