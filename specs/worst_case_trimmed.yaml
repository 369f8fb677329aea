# The best and the worst mean loss, if any tenth of the rows might not belong.
# Data: generated; 400 customers and some model's error on each.
task: {type: worst_case, losses: error}
data: data/errors.csv
ambiguity: {type: trimming, level: 0.1}
