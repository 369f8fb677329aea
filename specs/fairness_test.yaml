# Does a credit score treat those who repay alike in both districts?
# With `--out`, distribution.csv is the nearest data on which it would.
# Data: 600 generated loans.
task:
  type: fairness_test
  # A logistic model that was fitted on other data. Or give `model` (a result.json) or `scores`.
  coefficients: {income: 0.04, debt_ratio: -5, years_employed: 0.12}
  intercept: -0.6
  sensitive: district # the groups; not a feature of the model
  criterion: equal_opportunity # or predictive_equality, equalized_odds, demographic_parity
data:
  path: data/loans.csv
  target: repaid
