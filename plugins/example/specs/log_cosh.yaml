# The plugin's loss, inside a built-in Wasserstein ball whose radius is chosen from the data.
task: fit
data: {path: ../../../specs/data/stackloss.csv, target: stack_loss}
loss: log_cosh
ambiguity: {type: wasserstein, radius: auto}
