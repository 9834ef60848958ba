# @package _global_
trainer: fused
attacks: []
experiment:
  name: regions
  jobs:
    - seed=0,1,2 model=auto mechanism=distributed mechanism.epsilon=1 model.regions=false
    # These also fit each region alone, its refined model, and one to all rows pooled.
    - seed=0,1,2 model=auto mechanism=distributed mechanism.epsilon=1 model.regions=true baselines=true
