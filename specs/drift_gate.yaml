# A nightly gate: exit with status 5 unless the new batch is like the reference, but for 5%.
# Point it at each batch with:  ambiset run drift_gate.yaml --set data.path=today.csv --out report
task: {type: similarity_test, significance: 0.01}
data:                                      # the new batch: numbers, text, dates and missing cells
  path: data/penguins.csv
  where: {year: 2009}                      # here both come from one file; remove for your own
reference:                                 # what the batches should look like
  path: data/penguins.csv
  where: {year: 2008}
ambiguity: {type: trimming, level: 0.05}   # the claim: at most 5% has changed
solver: {type: auto, time_limit: 600}      # exit with status 4 rather than hold up the night's jobs
require:
  reject: false                            # no proof that over 5% has changed
  level: {max: 0.25}                       # and no sign of much more, proven or not
