# The holdings of least worst-case variance, with a radius chosen from the data.
# Data: generated; five years of weekly returns for eight funds.
task:
  type: portfolio
  risk: variance
  max_holding: 0.4 # holdings sum to 1; `long_only: false` allows short sales
data:
  path: data/returns.csv # returns as fractions; for prices, set task.input to `prices`
  time: week # every other column is an asset
ambiguity:
  type: wasserstein
  radius: auto # or a number, in units of return: 0.002 moves a week's returns by 0.2%
