"""A deterministic simulator: one seed is one small world of workflows, workers, people and faults.

Production's own code decides, stages, projects, judges evidence, calls steps and keeps slots. Postgres, threads, the
clock and a worker's batch are simulated, so that every choice comes from the seed. `world.py` is the place to start.
"""
