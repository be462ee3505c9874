"""The `collectives` command: it starts, watches and stops the processes of a job. It has no public Python API.

    launcher --link--> keeper --> agent --> ranks

The *head* makes every decision, and holds the coordinator. On each host an *agent* starts the ranks, passes on their
output and their ends, and obeys the head. A *link* joins the two, and is all that differs between the ways of starting:
a socket pair on this host, the pipes of ssh, or a TCP connection from another node's launcher. Each launcher shows the
output of its own agents.
"""
