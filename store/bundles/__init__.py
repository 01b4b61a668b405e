"""Writing and reading the files of an evidence bundle. Only `folder` knows that they are kept in a folder."""
