"""The Parquet store: the record of every run, on a disk or on S3."""
