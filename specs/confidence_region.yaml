# Each slope's interval and p-value, and intervals that cover all the slopes at once.
# Data: the strength of 1,030 concrete mixes (I-Cheng Yeh, 1998, UCI; CC BY 4.0).
task:
  type: confidence_region
  confidence: 0.95
  point: {cement: 0.1, blast_furnace_slag: 0.07, water: -0.25, age: 0.11} # optional: is it inside?
data:
  path: data/concrete.csv
  target: compressive_strength
  features: [cement, blast_furnace_slag, water, age]
  # For dependent rows, name their `cluster` column, or their `time`.
loss: squared # or huber, quantile, absolute, logistic, poisson, gamma
cost: {norm: 2} # an ellipsoid. For other norms, read the region from halfspaces.csv
