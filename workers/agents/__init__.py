"""Running agents and checks as subprocesses, and finding out what became of one after a crash."""
