"""The control plane: how ranks meet, and how their troubles are explained. Nothing here loads numpy.

A failure travels from left to right, and its report comes back the same way:

    client -> connection -> (ZeroMQ) -> server -> coordinator -> inquiries -> reports

In a rank:           client, connection, threads, senders, sleepers, abridge
Between the two:     messages, records, codec, links, keys
In the coordinator:  server does all the I/O. coordinator is the state machine: it keeps the ranks in roster and the
                     groups in books, and leaves the start to rendezvous, failed calls to inquiries, long waits to
                     stalls, and all text to reports
Finding the job:     discovery. Under another launcher: foreign, boards, handover, and standalone for the coordinator
For everyone:        job, errors, wording, addresses, listening
"""

import os
import sys

if sys.platform == "win32":  # all that runs a job comes through here, and the pytest plugin does not
    raise ImportError("collectives does not support Windows: use it in WSL, https://learn.microsoft.com/windows/wsl")

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep  # code in this folder is the library's, not the user's
