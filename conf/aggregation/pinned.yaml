name: pinned
