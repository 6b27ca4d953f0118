# Writes model_matrices.json, the expected values of test_encoding.py. Run it in this folder.
library(splines)
set.seed(1)
draw <- function(n, spread) data.frame(
  a = sample(c("do", "Want", "ask"), n, TRUE), b = sample(c("m", "f"), n, TRUE), g = sample(c(2, 10, 1, 33), n, TRUE),
  flag = runif(n) > 0.5, x = round(rnorm(n, 3, spread), 2), z = round(runif(n, 1, 9), 2)
)
old <- draw(16, 1)
new <- draw(5, 4)
formulas <- c(
  "a + x", "0 + a + b", "x + a - 1", "a * b", "0 + a * b", "a:b", "0 + a:b", "b:a + a", "a / b", "a / x", "x / a",
  "0 + x:a + b", "0 + x + a:b", "0 + x:a + z:b", "0 + a:b + x:flag", "a:x + a:b", "(a + b + x)^2", "a * b * x - a:b",
  "(a + b) / x", "x + a %in% b", "flag * x", "0 + flag", "factor(g)", "as.factor(g):x", "a + (0 + b)", "a - 0",
  "C(factor(a), contr.sum) * x", "0 + C(factor(a), sum)", "C(factor(g), contr.helmert)", "C(factor(g), contr.poly)",
  "relevel(factor(a), ref = 'Want')", "relevel(factor(g), 3)", "factor(a, levels = c('Want', 'none', 'do', 'ask'))",
  "I(x^2) + I(-x^2 / 2 + z %% 2) + I(2^-z) + I(z %/% 2)", "I(x > 3) + I(a == 'do') + I(!flag & z <= 5 | b != 'm')",
  "I(a %in% c('do', 'ask')) + I(g %in% c(1, 10))", "log(z) + log(z, 3) + log1p(z) + log2(z) + log10(z)",
  "exp(-z) + sqrt(z) + abs(x)", "scale(x) + scale(z, scale = F) + scale(g, center = FALSE) + scale(x, center = 2, scale = 3)",
  "poly(x, 3)", "poly(x, 2):a", "poly(x, degree = 2, raw = TRUE):poly(z, 2)", "ns(x, 3)", "ns(x, knots = c(2.5, 3))",
  "bs(x, df = 5)", "bs(x, knots = 3, degree = 1)", "as.numeric(flag) + ifelse(x > 3, z, 0) + ifelse(flag, 'y', b)"
)
case <- function(formula) {
  frame <- model.frame(as.formula(paste("~", formula)), old, drop.unused.levels = TRUE)
  terms <- terms(frame)
  again <- model.frame(terms, new, xlev = .getXlevels(terms, frame))
  contrasts <- attr(model.matrix(terms, frame), "contrasts")
  list(old = unname(model.matrix(terms, frame)), new = unname(model.matrix(terms, again, contrasts)))
}
result <- list(old = old, new = new, matrices = suppressWarnings(sapply(formulas, case, simplify = FALSE)))
jsonlite::write_json(result, "model_matrices.json", dataframe = "columns", digits = 11)
