"""Apps that tests run. A worker process loads one by name, such as `support.apps.counter:app`."""
