# Fit one grf forest and run stages on it, timing each by R's own clock. grf.py calls it as
#
#   Rscript grf.R FOLDER FOREST STAGE...
#
# FOLDER holds the arrays as column-major float64 files, and `settings.R`, which defines
# `n`, `m`, `threads`, `ridge` (NULL to tune) and `fit_arguments`. Results go back as NAME.out.
suppressMessages(library(grf))

arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
kind <- arguments[2]
source("settings.R")

read_array <- function(name, rows) matrix(readBin(name, "double", file.size(name) / 8), rows)
write_array <- function(name, values) writeBin(as.double(values), paste0(name, ".out"))
timed <- function(stage, work) {
  write_array(paste0(stage, ".seconds"), system.time(result <- work)[["elapsed"]])
  result
}

data <- list(X = read_array("X", n), Y = drop(read_array("y", n)))
optional <- c(W = "treatment", Z = "instrument", clusters = "groups")
data <- c(data, lapply(optional[file.exists(optional)], function(name) drop(read_array(name, n))))
if (kind == "multi_arm_causal_forest") data$W <- factor(data$W)
queries <- read_array("queries", m)

forest <- timed("fit", do.call(kind, c(data, fit_arguments, num.threads = threads)))

default_predict <- function(...) predict(forest, ..., num.threads = threads)
at_queries <- function(...) {
  if (is.null(ridge)) return(default_predict(queries, ...))
  default_predict(queries, ll.lambda = ridge, ll.weight.penalty = TRUE, ...)
}
stages <- list(
  predict = function() at_queries()$predictions,
  predict_std = function() {
    with(at_queries(estimate.variance = TRUE), c(predictions, sqrt(variance.estimates)))
  },
  # Tunes the ridge whatever `ridge` says, so that one forest serves both comparisons.
  predict_tuned = function() default_predict(head(queries, 10000))$predictions,
  weights = function() length(get_forest_weights(forest, queries, num.threads = threads)@x),
  average_effect = function() unlist(average_treatment_effect(forest)[1:2])
)
for (stage in arguments[-(1:2)]) write_array(stage, timed(stage, stages[[stage]]()))
