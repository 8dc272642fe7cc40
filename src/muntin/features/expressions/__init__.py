"""SQL expressions: parsed by sqlglot, typed and normalized here, and run by Polars."""
