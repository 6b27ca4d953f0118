"""`eirm fit` and `eirm dif`, which go from files to a folder with no server."""
