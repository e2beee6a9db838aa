"""Settings: their types, the YAML files of each choice, and Hydra."""
