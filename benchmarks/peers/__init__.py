"""Other tools' programs. They run in an environment of their own, which `--peer-python` names."""
