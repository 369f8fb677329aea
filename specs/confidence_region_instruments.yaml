# How much do sales fall when the price rises? Prices also follow demand, so least squares is
# biased. Taxes and freight move the price, and nothing else: they are instruments.
# Data: 240 generated observations of 40 towns. The true elasticity is -1.2.
task:
  type: confidence_region
  equation:
    type: instrumental_variables
    endogenous: [log_price]
    instruments: [tax, freight] # every other feature is exogenous
data:
  path: data/markets.csv
  target: log_sales
  cluster: town # rows of one town are dependent
