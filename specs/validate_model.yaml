# Do Newcomb's timings of light follow a normal distribution, once a few are set aside? Which ones?
task: validate_model
data: data/newcomb.csv
reference: {distribution: normal}          # the mean and sd are left out, so they are estimated
ambiguity: {type: trimming, level: 0.05}   # the claim to test: at most 5% is contaminated
