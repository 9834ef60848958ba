# The content has a name of its own, so that a user's config.yaml can build on it.
defaults:
  - fedpriv
