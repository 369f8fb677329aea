# The mean and covariance of the typical rows: the minimum covariance determinant.
# With few rows for each column, write `ambiguity: wasserstein` instead, or add `then: wasserstein`.
# Data: 21 days of a nitric acid plant (Brownlee, 1965; public domain).
task: covariance
data: data/stackloss.csv
ambiguity:
  type: trimming
  level: 0.2 # or auto, which finds the share of outliers
