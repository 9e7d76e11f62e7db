"""Getting PTX out of what people have. There is one reader for each kind of input."""
