"""Readers that turn users' files and Hub data sets into documents and table rows."""
