# Both guards: set aside the worst 5% of rows, and allow every other row to be a little off.
# Data: the strength of 1,030 concrete mixes (I-Cheng Yeh, 1998, UCI; CC BY 4.0).
task: fit
data: {path: data/concrete.csv, target: compressive_strength}
loss: squared
ambiguity:
  type: trimming
  level: 0.05
  then: {type: wasserstein, radius: auto}
