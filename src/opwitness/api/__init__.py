"""The Python API. Users import its names from `opwitness` itself."""
