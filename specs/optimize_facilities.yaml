# Facility location: which of three depots to open, before the demand of four shops is known.
# Data: generated; 80 weeks of demand at four shops.
task:
  type: optimize
  parameters:
    rent: [260, 200, 230]
    capacity: [70, 45, 60]
    route: # the cost of a unit from the row's depot to the column's shop
      - [2, 4, 7, 5]
      - [6, 2, 3, 7]
      - [5, 7, 3, 2]
  variables:
    open: {size: 3, min: 0, max: 1, integer: true}
  recourse:
    ship: {size: [3, 4], min: 0}
    short: {size: 4, min: 0}
  constraints:
    - sum(ship, axis=1) <= capacity * open
    - sum(ship, axis=0) + short >= x
loss: {type: formula, expression: rent @ open + sum(route * ship) + 25 * sum(short)}
data: {path: data/shops.csv, time: week}
cost: {norm: 1, order: inf} # every week's demand may be off by up to the radius, in total
ambiguity: {type: wasserstein, radius: 20}
