# The expected values of test_over_rows.py. Run from this folder, with lme4 2.0.6.
suppressMessages({library(lme4); library(splines)})
d <- read.csv("../../data/toenail/visits_long.csv")
d <- d[d$id %% 3 > 0 | d$visit < 3, ]
d$code <- d$id %% 3 + d$id / 100
for (term in c("scale(code)", "poly(code, 2)", "ns(code, df = 2)")) {
  m <- glmer(paste("severe ~ month +", term, "+ (1 | id)"), d, binomial, nAGQ = 25, control = glmerControl("bobyqa"))
  cat(term, round(c(-2 * logLik(m), fixef(m)), 4), "\n")
}
