"""Tools for operators: the doctor, metrics, deployment files, the local database and the demo."""
