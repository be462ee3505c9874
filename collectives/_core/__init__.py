"""The numpy API: it checks arguments, picks a schedule, and hands it to an engine."""
