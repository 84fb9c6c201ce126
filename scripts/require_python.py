"""Exit with an error on an unsupported interpreter. The syntax must stay valid on older ones."""

import sys

MINIMUM_VERSION = (3, 15)

if sys.version_info < MINIMUM_VERSION:
    minimum = ".".join(map(str, MINIMUM_VERSION))
    sys.exit(
        f"Kubewright requires Python {minimum} or newer, but {sys.executable} is"
        f" {sys.version.split()[0]}. Fix: install Python {minimum} and set PYTHON=python{minimum}."
    )
