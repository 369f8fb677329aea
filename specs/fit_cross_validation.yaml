# A median regression whose radius is the best on held-out rows.
# Data: the strength of 1,030 concrete mixes (I-Cheng Yeh, 1998, UCI; CC BY 4.0).
task: fit
data: {path: data/concrete.csv, target: compressive_strength}
loss: absolute
cost: {order: 1}
ambiguity:
  type: wasserstein
  radius: {type: cross_validation, folds: 5} # add `radii: [...]` to name the candidates
