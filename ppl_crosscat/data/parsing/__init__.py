"""From a file or a DataFrame to a `Sheet` of raw columns, or to records."""
