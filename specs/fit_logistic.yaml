# A classifier on a table with text columns and missing cells.
# Data: Palmer penguins (Gorman, Williams and Fraser, 2014; CC0).
task: fit
data:
  path: data/penguins.csv
  target: sex # two classes; the later in sort order, male, is the positive one
  exclude: [year]
  missing: drop # the default is to stop, naming the row and the column
  where: {year: {max: 2008}} # predict.yaml scores the model on 2009
loss: logistic
ambiguity: {type: wasserstein, radius: auto}
