name: module
