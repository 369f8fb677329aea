# Which rows of this table look wrong, and in which cell? Text columns and missing cells need no
# preparation. With `--out`, rows.csv gives each row's outlyingness, and the column and value to blame.
# Data: 344 penguins (Gorman, Williams and Fraser, 2014; CC0).
task: outliers
data: data/penguins.csv
ambiguity:
  type: trimming
  level: auto # or the share to set aside, such as 0.01
