# Are these the true slopes? With `--out`, distribution.csv is the nearest data for which they are.
# Data: the strength of 1,030 concrete mixes (I-Cheng Yeh, 1998, UCI; CC BY 4.0).
task:
  type: profile_test
  coefficients: {cement: 0.08, water: -0.25, age: 0.1} # add `intercept` to test that too
  significance: 0.05
data:
  path: data/concrete.csv
  target: compressive_strength
  features: [cement, water, age]
loss: squared
