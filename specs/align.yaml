# Do the three species' body masses have one shape, up to a shift and a scale? Put them on one scale.
task:
  type: align
  deformation: location_scale              # or shift, rigid, affine
  to: barycenter                           # or a group, such as Adelie
data:
  path: data/penguins.csv
  group: species
  features: [body_mass_g]
  missing: drop
ambiguity: {type: trimming, level: 0.1}    # each group may set aside up to 10%; omit to keep all
