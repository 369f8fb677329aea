# How likely can a day be on which demand exceeds the ovens, if the sample is a little off?
# Data: generated; 120 days of a bakery's demand.
task:
  type: worst_case
  event: bread + 2 * rolls >= 300 # a list means any of several events
data: {path: data/bakery.csv, time: day}
cost: {norm: 1, order: 1}
ambiguity: {type: wasserstein, radius: 2} # demand may be off by 2 units a day on average
