"""With this folder on PYTHONPATH, opwitness is as good as not installed."""

import sys

sys.modules["opwitness"] = None
