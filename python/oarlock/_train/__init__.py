"""`oarlock train` and `oarlock predict`: from the files that people have to a model, with no script."""
