# Writes peers.json: item tables as TAM and mirt print them, with those programs' own probabilities and scores.
# Run from this folder, with TAM 4.3-25 and mirt 1.46.1.
suppressMessages({library(TAM); library(mirt)})
wide <- read.csv("../verbal_aggression/responses_wide.csv")
names <- read.csv("../verbal_aggression/items.csv")$item[1:8]
y <- wide[names]
y[1:4] <- 1 * (y[1:4] > 0)
y[seq(1, 316, 3), c(2, 7)] <- NA
theta <- c(-2, -0.5, 0, 1.5)
persons <- c(1:25, which(rowSums(y, na.rm = TRUE) %in% c(0, 12))[1:5])
as_csv <- function(table, ...) paste(capture.output(write.csv(table, ...)), collapse = "\n")

tam <- tam.mml.2pl(y, irtmodel = "GPCM", control = list(nodes = seq(-6, 6, 0.1), progress = FALSE))
wle <- tam.wle(tam, progress = FALSE, convM = 1e-9, Msteps = 200)
at <- sapply(theta, function(t) which.min(abs(tam$theta[, 1] - t)))
by_outcome <- matrix(aperm(tam$rprobs[, , at], c(2, 1, 3)), ncol = length(theta))

types <- c("2PL", "2PL", "3PL", "2PL", "gpcm", "graded", "nominal", "sequential")
mixed <- mirt(y, 1, types, verbose = FALSE, TOL = 1e-2)
plain <- mirt(y, 1, replace(types, 8, "gpcm"), verbose = FALSE, TOL = 1e-2)
score <- function(method) fscores(plain, method = method, full.scores.SE = TRUE, quadpts = 201)[persons, ]
summed <- fscores(plain, method = "EAPsum", full.scores = FALSE, verbose = FALSE, na.rm = TRUE, quadpts = 201)

jsonlite::write_json(list(
  theta = theta, responses = y[persons, ],
  tam = list(table = as_csv(tam$item, row.names = FALSE), probabilities = by_outcome[!is.na(by_outcome[, 1]) & by_outcome[, 1] > 0, ],
             wle = cbind(wle$theta, wle$error)[persons, ]),
  mirt = list(table = as_csv(coef(mixed, simplify = TRUE)$items), probabilities = t(probtrace(mixed, matrix(theta)))),
  plain = list(table = as_csv(coef(plain, simplify = TRUE)$items), eap = score("EAP"), map = score("MAP"),
               ml = score("ML"), summed = unname(as.matrix(summed[, 2:3])))
), "peers.json", digits = 8, auto_unbox = TRUE, na = "null", dataframe = "columns")
