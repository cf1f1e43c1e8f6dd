"""The project's files: read for a snapshot, restored for a replay, watched for changes."""
