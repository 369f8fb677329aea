# A feed blend of least cost that has at least 21% protein in 95% of deliveries.
# Data: generated; the protein content of four ingredients, in percent, in 150 deliveries.
task:
  type: optimize
  parameters:
    price: [25, 27, 39, 41]
  variables:
    mix: {size: 4, min: 0}
  constraints: ["sum(mix) == 1"]
  chance_constraints: # must hold for every distribution in the ball
    - {constraint: "x @ mix >= 21", probability: 0.95}
loss: {type: formula, expression: price @ mix}
data: data/protein.csv
cost: {norm: 2, order: 1}
ambiguity: {type: wasserstein, radius: 0.05} # in points of protein
