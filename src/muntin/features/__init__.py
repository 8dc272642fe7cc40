"""What users declare: sources, windows, aggregates and the SQL form."""
