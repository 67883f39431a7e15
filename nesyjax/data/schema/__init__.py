"""The second step of data: it decides once what each column is, and keeps that in a `Schema`."""
