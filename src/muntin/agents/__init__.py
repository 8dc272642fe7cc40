"""The Faust app: the only package that imports faust."""
