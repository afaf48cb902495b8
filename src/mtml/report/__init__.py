"""The result of `compare`, and how it is shown: as sentences, tables, figures and a page."""
