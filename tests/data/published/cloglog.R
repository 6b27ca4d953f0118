# The reference values of the complementary log-log link, in tests/core/model/test_cloglog.py. Needs lme4.
library(lme4)
fit <- glmer(r2 ~ 0 + btype + (1 | id), VerbAgg, binomial("cloglog"), nAGQ = 25)
print(coef(summary(fit))[, 1:2], digits = 6)
print(c(variance = VarCorr(fit)$id[1], deviance = -2 * as.numeric(logLik(fit))), digits = 8)
