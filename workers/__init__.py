"""The fleet: leases, execution and timers."""
