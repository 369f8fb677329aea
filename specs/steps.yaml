# Fit, score a later year, and stress the model, as one job. `--out DIR` gets a directory for each
# step; run it again and only the steps whose spec or inputs changed are repeated.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
steps:
  train:
    task: fit
    data: {path: data/penguins.csv, target: sex, where: {year: {max: 2008}}, exclude: [year], missing: drop}
    loss: logistic
    ambiguity: wasserstein
  score:
    task: {type: predict, model: {step: train}}
    data: &recent {path: data/penguins.csv, where: {year: 2009}, missing: drop}
    require: {accuracy: {min: 0.85}}       # if this fails, the later steps do not run
  stress:
    task: {type: worst_case, model: {step: train}}
    data: *recent
    loss: zero_one
    ambiguity: {type: wasserstein, radius: 0.05}
