"""Reading: files, DataFrames, PyG, OGB, PyKEEN and named datasets become one kind of `Data`."""
