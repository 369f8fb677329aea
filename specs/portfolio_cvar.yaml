# Robust mean-CVaR: the worst case of the mean loss plus the mean of the worst 5% of weeks.
# Data: generated; five years of weekly returns for eight funds.
task:
  type: portfolio
  risk: cvar
  tail: 0.05
  risk_aversion: 1 # the CVaR's weight; `mean_weight` is that of the mean loss
  # holdings: {bonds: 0.6, technology: 0.4} # to evaluate these, and choose nothing
data: {path: data/returns.csv, time: week}
cost: {norm: 1, order: 1} # norm 1 penalises the largest holding
ambiguity: {type: wasserstein, radius: 0.001}
