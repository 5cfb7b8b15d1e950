"""The generated parts of the README and the docs."""
