"""The main loop's parts: batches, commits, leases, permits and schedules."""
