"""From a query to its device and series, and to the models of those series."""
