# The newsvendor: how much to stock, when a unit short costs 3 and a unit left over costs 1.
# The answer is the intercept. The objective times 3 + 1 is the worst-case cost of a day.
# Data: generated; 120 days of a kiosk's sales.
task: fit
data: {path: data/demand.csv, target: demand, features: []}
loss: {type: quantile, level: 0.75} # 3 / (3 + 1)
cost: {order: 2, label: 1, scale: none} # `label` lets demand itself move, in its own units
ambiguity: {type: wasserstein, radius: 5} # by 5 units in root mean square
