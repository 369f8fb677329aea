# How often can this classifier be wrong on new data?
# Data: 600 generated loans, which the model has not seen.
task:
  type: risk_bound
  coefficients: {income: 0.04, debt_ratio: -5, years_employed: 0.12} # or `model: result.json`
  intercept: -0.6
  confidence: 0.95
  # Only the bound excess_risk needs these three. They must hold for any row, seen or not.
  feature_bound: 20
  coefficient_bound: 2
  radius: 0.1
data:
  path: data/loans.csv
  target: repaid
  exclude: [district]
loss: logistic
