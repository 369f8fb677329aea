# Does a robust model predict a later year better than the ordinary one? Train on 2007 and 2008,
# and score on 2009. With `--out`, held_out.csv has each held-out row's prediction and loss.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task: fit
data: {path: data/penguins.csv, target: body_mass_g, time: year, missing: drop}
loss: squared
ambiguity: wasserstein                     # the radius is chosen again on the training rows
validation:
  type: holdout                            # or k_fold, leave_group_out, rolling
  where: {year: 2009}
require:
  validation.rmse: {max: 350}              # grams; the job ends with status 5 above this
