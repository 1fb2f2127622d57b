"""``python -m tests.hostcuda MODULE ARGUMENTS`` runs a module with the mock installed."""

import runpy
import sys

from tests import hostcuda

hostcuda.install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
