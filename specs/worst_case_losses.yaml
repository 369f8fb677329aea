# Stress-test any model at all, from a column that holds its loss on each row.
# Mass moves only between the data's own rows, so this asks what a different mix of cases would do.
# Data: generated; 400 customers and some model's error on each.
task:
  type: worst_case
  losses: error # every other column is a feature, and sets the cost of a move
data: data/errors.csv
cost: {order: 1}
ambiguity: {type: wasserstein, radius: 0.05} # rows move by 0.05 s.d. on average
