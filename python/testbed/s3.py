"""The S3 servers and the client that ``ci/stores`` installs."""

from pathlib import Path

INSTALLED = Path(__file__).parents[2] / ".stores"
CLASS_PATH = f"{INSTALLED / 'jars'}/*"
USER, SECRET = "flintml-test", "flintml-test-secret"

MINIO_VARIABLES = {
    "MINIO_ROOT_USER": USER,
    "MINIO_ROOT_PASSWORD": SECRET,
    "MINIO_UPDATE": "off",
    "MINIO_CALLHOME_ENABLE": "off",
    "MINIO_BROWSER": "off",
}

# With an endpoint and static credentials, the client asks no other address for either.
_CLIENT = {
    "aws.credentials.provider": "org.apache.hadoop.fs.s3a.SimpleAWSCredentialsProvider",
    "access.key": USER,
    "secret.key": SECRET,
    "endpoint.region": "us-east-1",
    "path.style.access": "true",
    "connection.ssl.enabled": "false",
    "attempts.maximum": "2",
    "retry.limit": "2",
    # This client reads only plain numbers, where later Hadoops' defaults have units.
    "threads.keepalivetime": "60",
    "connection.establish.timeout": "30000",
    "connection.timeout": "60000",
    "multipart.purge.age": "86400",
}


def client_settings(endpoint: str, **more: str) -> dict[str, str]:
    """Spark's settings for ``s3a://`` paths on that server."""
    client = {**_CLIENT, "endpoint": endpoint, **more}
    return {f"spark.hadoop.fs.s3a.{name}": value for name, value in client.items()}
