name: wide_deep
