"""One module for each subcommand of `eirm`."""
