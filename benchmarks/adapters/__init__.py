"""One module for each engine. Each names its `harness.Adapter` as `ADAPTER`."""
