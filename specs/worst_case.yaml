# How badly can a stored classifier do if every row is a little off?
# With `--out`, distribution.csv holds the moved rows that do the most harm.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task:
  type: worst_case
  model: models/penguins.json # or `coefficients` and `intercept`, with a `loss` and a target
data:
  path: data/penguins.csv
  missing: drop
loss: zero_one # the error rate; leave this out for the model's own loss
ambiguity:
  type: wasserstein
  radius: 0.05 # rows move by 0.05 s.d. in root mean square; leave `ambiguity` out for the fit's
