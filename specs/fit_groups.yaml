# Predict a penguin's mass from its flipper, for the island on which the model does worst.
task: fit
data:
  path: data/penguins.csv
  target: body_mass_g
  features: [flipper_length_mm]
  missing: drop
loss: squared
ambiguity:
  type: groups  # or {type: cvar, tail: 0.2}, where the groups are not known
  column: island  # not a feature, so the model needs no island to predict
