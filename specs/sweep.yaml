# Six fits, and a gate on each. `--out DIR` saves a folder a run and summary.csv; run it again and
# only what is missing or changed is redone.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task: fit
data: {path: data/penguins.csv, target: sex, exclude: [year], missing: drop}
cost: {order: 1}
ambiguity: wasserstein
sweep:
  loss: [hinge, logistic]
  ambiguity.radius: [0.003, 0.01, 0.03]
require:
  empirical_risk: {max: 0.4} # a run that fails this ends the job with status 5
