"""Turn files into data frames. What the cells mean is left to `TableEncoder`."""
