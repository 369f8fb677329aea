# The newsvendor with a forecast: the order is a linear rule in what is known that morning.
# Data: generated; 120 days of a kiosk's sales.
task: fit
data: {path: data/demand.csv, target: demand}
loss: {type: quantile, level: 0.75} # a unit short costs 3, and a unit left over costs 1
cost:
  order: 2
  label: 1 # demand may be off, at the same price for each s.d. as a feature
  fixed: [weekend] # the calendar is never wrong
ambiguity:
  type: wasserstein
  radius: 0.1
  bounds: {demand: [0, .inf], rain: [0, 1]}
