# A newsvendor with three products and a budget: how much of each to bake before demand is known.
# Data: generated; 120 days of a bakery's demand.
task:
  type: optimize
  parameters: # numbers by column, nested lists, or a file's path
    price: {bread: 4, rolls: 3, cake: 5}
    cost: {bread: 1, rolls: 1, cake: 2}
  variables:
    order: {size: x, min: 0} # one for each column; `integer: true` gives whole numbers
  constraints: ["cost @ order <= 250"]
  # risk: cvar # with `tail: 0.1`, minimise the mean loss of the worst tenth of days
  # decision: {order: [80, 60, 55]} # to evaluate this, and choose nothing
loss:
  type: formula
  expression: cost @ order - price @ minimum(order, x) # x is one row: bread, rolls, cake
data: {path: data/bakery.csv, time: day}
ambiguity:
  type: wasserstein
  radius: 15 # a day's demands may be off by 15 units in root mean square; `auto` cross-validates
  bounds: {bread: [0, 200], rolls: [0, 200], cake: [0, 200]}
