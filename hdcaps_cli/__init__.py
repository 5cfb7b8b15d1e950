"""The `hdcaps` command, and what every command of the project shares. `--help` does not import Keras."""
