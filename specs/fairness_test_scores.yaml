# Does any model approve, and wrongly approve, the same share of applicants in every region?
# With `--out`, changes.csv lists the decisions whose reversal would make it so.
# Data: 800 generated loans, scored by boosted trees that were trained on other loans.
task:
  type: fairness_test
  scores: probability # a column of the model's output
  threshold: 0.7 # approve from here up. Leave it out to compare mean scores
  sensitive: region # any number of groups
  criterion: equalized_odds # among those who repaid, and among those who did not
data:
  path: data/loan_scores.csv
  target: repaid
  id: applicant
