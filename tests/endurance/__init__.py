"""`make chaos` and `make soak`: one shop's workflows, on a cluster and on workers that are started for the purpose."""
