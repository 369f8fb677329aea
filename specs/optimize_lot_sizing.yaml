# Two-stage lot sizing: stock four shops now, and ship between them once demand is known.
# Data: generated; 80 weeks of demand at four shops.
task:
  type: optimize
  parameters:
    route: # the cost of shipping a unit from the row's shop to the column's
      - [0, 4, 7, 6]
      - [4, 0, 3, 5]
      - [7, 3, 0, 4]
      - [6, 5, 4, 0]
  variables:
    stock: {size: 4, min: 0, max: 60}
  recourse: # chosen after x is seen
    ship: {size: [4, 4], min: 0}
    short: {size: 4, min: 0} # demand that is bought in at 30 a unit
  constraints: # this one has x and recourse variables, so it applies to every outcome
    - stock + sum(ship, axis=0) - sum(ship, axis=1) + short >= x
loss: {type: formula, expression: 10 * sum(stock) + sum(route * ship) + 30 * sum(short)}
data: {path: data/shops.csv, time: week}
cost: {norm: 1, order: inf} # recourse needs norm 1, at order 1 or inf
ambiguity: {type: wasserstein, radius: 10} # each week's demand may be off by 10 units in total
