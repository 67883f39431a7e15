"""The third step of data: it turns examples into arrays by a `Schema`, and decides nothing."""
