# Least trimmed squares: find the rows that are simply wrong, and fit the rest.
# With `--out`, rows.csv gives each row's loss, kept share and outlyingness.
# Data: 21 days of a nitric acid plant (Brownlee, 1965; public domain).
task: fit
data: {path: data/stackloss.csv, target: stack_loss}
loss: squared
ambiguity:
  type: trimming
  level: auto # or the share to set aside, such as 0.2
