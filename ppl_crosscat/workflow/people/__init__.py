"""Setting accounts against people's sorts and ratings."""
