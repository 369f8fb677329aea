# Rebalance every quarter on the past two years, pay for each trade, and compare with the ordinary
# portfolio. With `--out`, held_out.csv has each week's return, and split_values.csv the holdings.
# Data: generated weekly returns.
task: {type: portfolio, max_holding: 0.4, max_turnover: 0.2, trading_cost: 0.001}
data: {path: data/returns.csv, time: week}
ambiguity: {type: wasserstein, radius: 0.001} # or `auto`, to choose it again in each window
validation: {type: rolling, window: 104, step: 13}
