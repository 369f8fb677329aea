# A built-in loss, over the plugin's ambiguity set. The built-in solver `minimax` takes any such set.
task: fit
data: {path: ../../../specs/data/concrete.csv, target: compressive_strength}
loss: squared
ambiguity: {type: kullback_leibler, divergence: 0.1}
