# For type checkers. `ferrule/__init__.py` puts the module here, since it needs `nn`.

from ferrule._swa_utils import *  # noqa: F403
