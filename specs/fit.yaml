# A regression that holds up if every row is a little off, with a radius chosen from the data.
# Data: the strength of 1,030 concrete mixes (I-Cheng Yeh, 1998, UCI; CC BY 4.0).
task: fit
data:
  path: data/concrete.csv # relative to this file
  target: compressive_strength # every other column is a feature
loss: squared
cost: {norm: 2, order: 2} # the default: Euclidean moves, measured in each column's s.d.
ambiguity:
  type: wasserstein
  radius: auto # or a number: 0.1 lets rows move by 0.1 s.d. in root mean square
