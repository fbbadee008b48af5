"""One subcommand of `scopeir` a file: its docstring, `configure(parser)` and `run(options)`."""
