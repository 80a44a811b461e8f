"""From a `Sheet` to a `Table`: each column's type, scale and numbers."""
