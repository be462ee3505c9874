"""The control plane: how ranks meet, and how their failures are explained. Nothing here loads numpy.

A failure travels from left to right, and its report comes back the same way:

    rank.client -> protocol -> coordinator.server -> coordinator.state_machine -> coordinator.reports
"""

import os
import sys

if sys.platform == "win32":  # all that runs a job comes through here, and the pytest plugin does not
    raise ImportError("collectives does not support Windows: use it in WSL, https://learn.microsoft.com/windows/wsl")

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep  # code in this folder is the library's, not the user's
