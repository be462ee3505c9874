"""The `collectives` command: it starts, watches and stops the processes of a job. It has no public Python API.

    launcher --connection--> keeper --> agent --> ranks

The *head* makes every decision, and holds the coordinator. On each host an *agent* starts the ranks, passes on their
output and their ends, and obeys the head. Only the connection between the two differs among the ways of starting: it is
a socket pair on this host, the pipes of ssh, or TCP from another node's launcher. Each launcher shows the output of its
own agents.
"""
