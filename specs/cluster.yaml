# Trimmed k-means: do the penguins' measurements fall into groups? The birds that are farthest from
# every centre are set aside, so that they pull no centre.
# Data: 344 penguins of three species (Gorman, Williams and Fraser, 2014; CC0).
task:
  type: cluster
  clusters: 3 # or auto
data:
  path: data/penguins.csv
  features: [bill_length_mm, bill_depth_mm, flipper_length_mm]
  missing: drop
ambiguity:
  type: trimming
  level: 0.02 # or auto
