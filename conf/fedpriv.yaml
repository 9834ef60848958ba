defaults:
  - default_settings # fedpriv.core.settings.run.Settings
  - dataset: opinion
  - model: dense
  - mechanism: dp_sgd
  - aggregation: null # plain, or pinned under mechanism=distributed
  - _self_
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  output_subdir: null
  # Either stands for `out`, if a user's file sets it.
  run: {dir: ""}
  sweep: {dir: ""}
