# Appointment scheduling: how many minutes to book for each of six patients in a 150-minute session.
# A minute of a patient's waiting costs 1, and a minute of overtime 3.
# Data: generated; the length of each visit, in minutes, in 60 sessions.
task:
  type: optimize
  parameters:
    weight: [0, 1, 1, 1, 1, 1, 3]
  variables:
    slot: {size: 6, min: 0}
  recourse:
    wait: {size: 7, min: 0} # each patient's wait, and last the overtime
  constraints:
    - sum(slot) <= 150
    - wait[1:] >= wait[:-1] + x - slot
  risk: cvar # plan for the worst fifth of sessions
  tail: 0.2
loss: {type: formula, expression: weight @ wait}
data: data/visits.csv
cost: {norm: 1, order: 1}
ambiguity:
  type: wasserstein
  radius: 5 # minutes for each session, on average
  bounds: {p1: [0, 60], p2: [0, 60], p3: [0, 60], p4: [0, 60], p5: [0, 60], p6: [0, 60]}
